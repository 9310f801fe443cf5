"""The address of a Ray cluster that is already running."""

import socket

from flrsp.errors import BadInputError

CONNECT_SECONDS = 10


def require_cluster(address: str) -> None:
    """Ray itself would try a wrong address for minutes."""
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdecimal() or int(port) >= 2**16:
        raise BadInputError(
            f"--ray {address}: give the head's HOST:PORT as `ray start --head` prints it, such as "
            "10.0.0.1:6379, and run this on one of the cluster's nodes."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
    except OSError as error:
        raise BadInputError(f"--ray {address}: no Ray cluster answers there ({error}).") from error
