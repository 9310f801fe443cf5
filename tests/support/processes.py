"""Running the installed command line as users do."""

import os
import signal
import subprocess
import sysconfig
import time
from pathlib import Path

import psutil

from tests.support.federations import TINY

SCRIPTS = Path(sysconfig.get_path("scripts"))
ROOT = Path(__file__).parents[2]
PLUGINS = ROOT / "examples/plugins"
PATIENCE = 900
"""Seconds. It only ends a test that hangs, and is far more than a busy machine needs."""


def words(changes=None):
    return [f"{key}={value}" for key, value in (TINY | (changes or {})).items()]


def start(*arguments, program=SCRIPTS / "flrsp", cwd=None, env=None):
    return subprocess.Popen(
        [program, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        cwd=cwd,
        env=os.environ | (env or {}),
        # A shell's background jobs ignore Ctrl-C, and would pass that on.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def finish(process, code=0):
    try:
        output = process.communicate(timeout=PATIENCE)[0]
    finally:
        process.kill()
    assert process.returncode == code, output
    return output


def flrsp(*arguments, code=0, **options):
    return finish(start(*arguments, **options), code)


def wait_until(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.2)


def rounds_done(run):
    return len(run.metrics()[0]) if run.metrics_file.exists() else 0


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
