"""SeaweedFS on loopback, as a real S3 server that a test can kill."""

import json
import subprocess

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from support import free_ports, wait_until

BUCKET, KEY, SECRET = "tests", "test-key", "test-secret"


def weed_command(folder, address, ports):
    """The command of a server that is to run in `folder`. Only S3 listens on `address`."""
    user = {"name": "tester", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user | {"actions": ["Admin"]}]}))
    flags = ports | {
        "dir": ".",
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "s3": "true",
        "s3.ip.bind": address,
        "s3.config": "s3.json",
        "s3.port.iceberg": 0,
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 128,  # each bucket takes seven
        "volume.minFreeSpace": "100MiB",
    }
    return ["weed", "server", *(f"-{name}={value}" for name, value in flags.items())]


class Server:
    def __init__(self, folder):
        self._folder = folder
        names = [
            f"{part}.port{kind}"
            for part in ("s3", "master", "volume", "filer")
            for kind in ("", ".grpc")
        ]
        self._ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.endpoint = f"http://127.0.0.1:{self._ports['s3.port']}"
        self.environment = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }
        self.client = boto3.Session(KEY, SECRET).client(
            "s3", endpoint_url=self.endpoint, config=Config(retries={"total_max_attempts": 1})
        )

    def start(self):
        command = weed_command(self._folder, "127.0.0.1", self._ports)
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=log, stderr=log)
        wait_until(self._takes_a_write)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def put(self, key, content):
        self.client.put_object(Bucket=BUCKET, Key=key, Body=content)

    def get(self, key):
        return self.client.get_object(Bucket=BUCKET, Key=key)["Body"].read()

    def delete(self, key):
        self.client.delete_object(Bucket=BUCKET, Key=key)

    def names(self, folder):
        pages = self.client.get_paginator("list_objects_v2").paginate(
            Bucket=BUCKET, Prefix=f"{folder}/"
        )
        keys = (item["Key"] for page in pages for item in page.get("Contents", ()))
        return sorted(key.removeprefix(f"{folder}/") for key in keys)

    def _takes_a_write(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        try:
            if not self.client.list_buckets()["Buckets"]:
                self.client.create_bucket(Bucket=BUCKET)
            self.put("ready", bytes(10_000))
        except (BotoCoreError, ClientError):
            return False
        return True
