"""Build, verify and train on a cluster of six hosts, while links are cut and hosts are killed.

The hosts are network namespaces: a client, a scheduler, three workers and an S3 server, with mutual
TLS and no shared folder. Each job must end with the result of one undisturbed process, or with a
clear error after which the same command gives that result. It needs Linux, root, `ip`, `openssl`
and `weed`, and takes about twenty minutes, most of them waiting.
"""

import argparse
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from threading import Timer
from typing import NamedTuple

from harness import FACTORY, ROOT
from namespaces import Host, Network

sys.path.append(str(ROOT / "tests"))
from s3_server import BUCKET, KEY, SECRET, weed_command

TLS = ["--tls-ca-file", "cluster.pem", "--tls-cert", "cluster.pem", "--tls-key", "cluster.key"]
JOBS = ("build", "verify", "train")
MOST_SECONDS = 300


class Fault(NamedTuple):
    title: str
    host: str
    seconds: int | None
    """How long the host's link is cut. None if the host is killed."""


FAULTS = {
    "blip": Fault("a worker's link is cut for 10 s", "worker1", 10),
    "cut": Fault("a worker's link is cut for 60 s", "worker1", 60),
    "store": Fault("the store's link is cut for 30 s", "store", 30),
    "worker": Fault("a worker's host is killed", "worker2", None),
    "scheduler": Fault("the scheduler's host is killed", "scheduler", None),
}


def wait_until(condition: Callable[[], object], what: str, pause: float = 1) -> None:
    deadline = time.monotonic() + MOST_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"Waited in vain for {what}.")
        time.sleep(pause)


class Cluster:
    def __init__(self, network: Network, shards: int) -> None:
        names = ("client", "scheduler", "store", "worker1", "worker2", "worker3")
        self.hosts = dict(zip(names, network.add_hosts(*names), strict=True))
        self.client, self.store = self.hosts["client"], self.hosts["store"]
        self.address = f"tls://{self.hosts['scheduler'].address}:8786"
        self.rows = f"1:+{shards}00k"
        network.environment["AWS_ENDPOINT_URL"] = f"http://{self.store.address}:8333"
        new_key = "openssl req -x509 -newkey rsa:3072 -nodes -subj /CN=cluster"
        self.succeed(*new_key.split(), "-keyout", "cluster.key", "-out", "cluster.pem")
        for host in list(self.hosts.values())[1:]:
            for file in self.client.folder.glob("cluster.*"):
                shutil.copy(file, host.folder)
            self.boot(host)

    def boot(self, host: Host) -> None:
        if host is self.store:
            host.start(*weed_command(host.folder, host.address, {"s3.port": 8333}))
            bucket = f"import boto3; boto3.client('s3').create_bucket(Bucket='{BUCKET}')"
            wait_until(lambda: not self.client.start(sys.executable, "-c", bucket).wait(), "S3")
        elif host.name == "scheduler":
            listen = ["--host", host.address, "--dashboard-address", "127.0.0.1:8787"]
            host.start(sys.executable, "-m", "dask", "scheduler", *listen, *TLS)
            self.wait_for_workers(0)
        else:
            host.start(*FACTORY, "worker", self.address, "--workers", 1, *TLS)

    def wait_for_workers(self, count: int) -> None:
        ask = (
            "import json, urllib.request as web; page = 'http://127.0.0.1:8787/json/counts.json'; "
            f"exit(json.load(web.urlopen(page))['workers'] < {count})"
        )
        scheduler = self.hosts["scheduler"]
        wait_until(lambda: not scheduler.start(sys.executable, "-c", ask).wait(), "the workers")

    def succeed(self, *command: object) -> str:
        process = self.client.start(*command, stdout=subprocess.PIPE)
        output, _ = process.communicate(timeout=MOST_SECONDS)
        if process.returncode:
            raise SystemExit(f"{command} failed:\n{output}")
        return output

    def command(self, job: str, name: str, alone: bool = False) -> list[object]:
        """`name` is that of what the job writes. All jobs read the dataset that was built alone."""
        data = f"s3://{BUCKET}/alone"
        arguments = {
            "build": ["hnd", "--range", self.rows, "--out", f"s3://{BUCKET}/{name}"],
            "verify": [data, "--deep"],
            "train": ["gbdt", data, "--out", name, "--set", "trees=20"],
        }
        where = ["--workers", 1] if alone else ["--scheduler", self.address, *TLS]
        return [*FACTORY, job, *arguments[job], *where, "--json"]

    def result(self, job: str, name: str, output: str) -> str:
        """The digest of what a job made. For a build, that of its files when they are read back."""
        if job == "train":
            trees = (self.client.folder / name / "trees.txt").read_bytes()
            return hashlib.sha256(trees).hexdigest()
        if job == "build":
            output = self.succeed(*FACTORY, "verify", f"s3://{BUCKET}/{name}", "--json")
        return json.loads(output)["digest"]


def strike(cluster: Cluster, job: str, fault: Fault | None, name: str, size: int) -> list[str]:
    """Run the job, which moves `size` bytes to or from the store, and strike after a quarter.

    Return the job's seconds, how it ended, and the digest of its result.
    """
    command, start = cluster.command(job, name), cluster.store.traffic()
    began = time.monotonic()
    process = cluster.client.start(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    if fault:
        host = cluster.hosts[fault.host]
        wait_until(lambda: cluster.store.traffic() > start + size / 4, "the job to start", 0.05)
        if cluster.store.traffic() > start + size * 3 / 4:
            raise SystemExit("The job was nearly done before its fault. Raise --shards.")
        if fault.seconds:
            host.cut()
            (mending := Timer(fault.seconds, host.connect)).start()
        else:
            host.kill()
    output, notes = process.communicate(timeout=MOST_SECONDS)
    seconds = f"{time.monotonic() - began:.0f}"
    if fault and fault.seconds:
        mending.join()
    elif fault:
        host.connect()
        cluster.boot(host)
    cluster.wait_for_workers(3)  # those that were cut off must come back by themselves
    print(notes, file=sys.stderr, end="")
    if "Traceback" in notes or (process.returncode and "error" not in json.loads(output)):
        return [seconds, f"unclear: {output}", ""]
    ending = "finished"
    if process.returncode:
        ending, output = f"“{json.loads(output)['error']}”", cluster.succeed(*command)
    return [seconds, ending, cluster.result(job, name, output)]


def main(jobs: list[str], faults: list[str], shards: int) -> bool:
    environment = {
        **{name: os.environ.get(name, "") for name in ("PATH", "PYTHONPATH")},
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with tempfile.TemporaryDirectory() as folder, Network(Path(folder), environment) as network:
        cluster, expected, sound = Cluster(network, shards), {}, True
        for job in dict.fromkeys(["build", *jobs]):
            before = cluster.store.traffic()
            output = cluster.succeed(*cluster.command(job, "alone", alone=True))
            size = cluster.store.traffic() - before
            expected[job] = cluster.result(job, "alone", output), size
        cluster.wait_for_workers(3)
        print("| job | fault | seconds | ending | result |\n|---|---|---|---|---|")
        for job in jobs:
            digest, size = expected[job]
            for name in ("none", *faults):
                fault = FAULTS.get(name)
                *cells, found = strike(cluster, job, fault, f"{job}-{name}", size)
                sound &= found == digest
                verdict = "undisturbed" if found == digest else "WRONG"
                print("|", " | ".join([job, fault.title if fault else name, *cells, verdict]), "|")
    return sound


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--faults", nargs="*", choices=FAULTS, default=list(FAULTS))
    parser.add_argument("--shards", type=int, default=60)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the namespaces are removed
    sys.stdout.reconfigure(line_buffering=True)
    sys.exit(0 if main(**vars(parser.parse_args())) else 1)
