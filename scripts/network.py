"""Hosts in network namespaces of their own. The first is 10.77.0.1, the next 10.77.0.2."""

import os
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack

FIRST_HOST = "10.77.0.1"


def namespace(host: str) -> str:
    return f"flrsp-{os.getpid()}-{host}"


def ip(host: str, command: str) -> None:
    subprocess.run(["ip", "-n", namespace(host), *command.split()], check=True)


def make_network(hosts: Sequence[str], cleanup: ExitStack) -> None:
    """Hosts on one switch, which has no way out."""
    for host in ("switch", *hosts):
        subprocess.run(["ip", "netns", "add", namespace(host)], check=True)
        cleanup.callback(subprocess.run, ["ip", "netns", "delete", namespace(host)])
    ip("switch", "link add bridge0 up type bridge")
    for number, host in enumerate(hosts, 1):
        ip("switch", f"link add to-{host} type veth peer name eth0 netns {namespace(host)}")
        ip("switch", f"link set to-{host} master bridge0 up")
        for command in (
            f"address add 10.77.0.{number}/24 dev eth0",
            "link set eth0 up",
            "link set lo up",
        ):
            ip(host, command)
