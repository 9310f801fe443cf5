"""A real server and real sites over TLS, on loopback."""

from contextlib import contextmanager

import pytest

from flrsp.experiments.deployment.proxy import find_nginx
from flrsp.experiments.runtime.processes import free_port, is_listening
from tests.support.processes import PATIENCE, flrsp, start, wait_until

NEEDS_PROCESSES = [pytest.mark.flower, pytest.mark.skipif(not find_nginx(), reason="needs nginx")]


@contextmanager
def running(*arguments, env=None):
    with start(*arguments, env={"OMP_NUM_THREADS": "1"} | (env or {})) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.communicate(timeout=PATIENCE)


def deploy(out, names):
    port = free_port()
    options = ["--host", "127.0.0.1", "--listen", "127.0.0.1", "--port", port, "--out", out]
    flrsp("deploy", *options, "--control-port", free_port(), *(f"--site={name}" for name in names))
    return port


@contextmanager
def serving(kit, port, env=None):
    with running("serve", kit / "server", env=env) as process:
        wait_until(lambda: is_listening(port))
        yield process


def read_until(process, text):
    output = ""
    while text not in output:
        output += process.stdout.readline() or pytest.fail(output)
    return output
