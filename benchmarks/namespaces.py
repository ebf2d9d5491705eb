"""Hosts made of Linux network namespaces, on a bridge of their own with no route to the outside."""

import json
import os
import signal
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path


def ip(*arguments: object) -> str:
    return subprocess.check_output(["ip", *map(str, arguments)], text=True)


class Network(ExitStack):
    """Leaving the context ends the hosts' processes and removes the namespaces."""

    def __init__(self, folder: Path, environment: dict[str, str]) -> None:
        super().__init__()
        self.folder, self.environment = folder, environment

    def add_hosts(self, *names: str) -> list["Host"]:
        self.switch = self.add_namespace("switch")
        ip("-n", self.switch, "link", "add", "bridge", "up", "type", "bridge")
        return [Host(self, name, f"10.0.0.{number}") for number, name in enumerate(names, 1)]

    def add_namespace(self, name: str) -> str:
        namespace = f"stifel-{os.getpid()}-{name}"
        ip("netns", "add", namespace)
        self.callback(ip, "netns", "delete", namespace)
        return namespace


class Host:
    """Its processes see its own folder in place of the network's, and so no other host's files."""

    def __init__(self, network: Network, name: str, address: str) -> None:
        self._network, self.name, self.address = network, name, address
        self._namespace, self._processes = network.add_namespace(name), []
        network.callback(self.kill)
        self.folder = network.folder / name
        self.folder.mkdir()
        peer = ["peer", "name", "eth0", "netns", self._namespace]
        ip("-n", network.switch, "link", "add", name, "up", "type", "veth", *peer)
        ip("-n", self._namespace, "address", "add", f"{address}/24", "dev", "eth0")
        for device in ("eth0", "lo"):
            ip("-n", self._namespace, "link", "set", device, "up")
        self.connect()

    def start(self, *command: object, **options) -> subprocess.Popen:
        """Its output goes to the file `log` in the host's folder, unless `options` say where."""
        enter = 'mount --bind "$1" "$2" && cd "$2" && shift 2 && exec "$@"'
        shell = ["sh", "-c", enter, "sh", self.folder, self._network.folder]
        words = map(str, ["ip", "netns", "exec", self._namespace, *shell, *command])
        own = {name: str(self._network.folder) for name in ("HOME", "TMPDIR")}
        with (self.folder / "log").open("a") as log:
            options = {"stdout": log, "stderr": log, "text": True} | options
            process = subprocess.Popen(list(words), env=self._network.environment | own, **options)
        self._processes.append(process)
        return process

    def cut(self) -> None:
        """Packets vanish, and neither side is told."""
        ip("-n", self._network.switch, "link", "set", self.name, "nomaster")

    def connect(self) -> None:
        ip("-n", self._network.switch, "link", "set", self.name, "master", "bridge")

    def kill(self) -> None:
        """As in a power cut: the link goes first, so that no connection is closed in good order."""
        self.cut()
        for pid in ip("netns", "pids", self._namespace).split():
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
        while self._processes:
            self._processes.pop().wait()

    def traffic(self) -> int:
        """The bytes that have crossed its link."""
        [link] = json.loads(ip("-n", self._network.switch, "-j", "-s", "link", "show", self.name))
        return sum(link["stats64"][direction]["bytes"] for direction in ("rx", "tx"))
