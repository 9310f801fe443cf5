"""Runs a command and ends all it started once standard input closes.

The launcher holds the other end of that pipe, so this also happens when the launcher is killed.
Flower and Ray detach their children, which a process group would therefore miss.
Usage: python keeper.py SCRATCH_FOLDER GRACE_SECONDS COMMAND [ARGUMENT ...]
"""

import select
import shutil
import subprocess
import sys
from contextlib import suppress

import psutil


def keep(scratch: str, grace: float, command: list[str]) -> None:
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    family: set[psutil.Process] = set()
    closed = False
    while not closed and child.poll() is None:
        closed = bool(select.select([sys.stdin], [], [], 1)[0])
        family = {process for process in family if process.is_running()}
        family.update(psutil.Process().children(recursive=True))
    if grace:
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(grace)
    stopped: set[psutil.Process] = set()
    while running := family - stopped:  # a stopped process cannot start another unseen
        for process in running:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
                family.update(process.children())
        stopped |= running
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(list(family), timeout=0.5)
    if closed:
        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    keep(sys.argv[1], float(sys.argv[2]), sys.argv[3:])
