"""Shortening Flower's fixed pauses in a deployed round. It has no settings for them.

These reach into Flower 1.42, so a test checks that they still take hold.
"""

import time
from types import SimpleNamespace

from flwr.supercore.inflatable import inflatable_utils
from flwr.supernode import start_client_internal

RETRY = {"initial_backoff": 0.05, "backoff_cap": 0.25, "max_tries_per_object": None}
"""A message is announced before its arrays have been uploaded. Flower then waits 1 s, doubling,
at each of four hops. Its limit of two hours for a message stays."""
FLOWERS_IDLE_PAUSE = 3
BUSY_PAUSE, QUICK_PAUSE = 0.02, 0.2
QUICK_SECONDS = 10
"""After a reply, the next message is likely to come soon. Later on, Flower's own pace will do."""


def retry_pulls_sooner() -> None:
    for pull in (inflatable_utils.pull_objects, inflatable_utils.pull_and_inflate_object_from_tree):
        assert pull.__kwdefaults__ is not None
        pull.__kwdefaults__.update(RETRY)


def poll_sooner() -> None:
    """A SuperNode pauses 0.5 s while it waits for its worker, and 3 s while it has no message."""
    last_busy = -float(QUICK_SECONDS)

    def pause(seconds: float) -> None:
        nonlocal last_busy
        if seconds < FLOWERS_IDLE_PAUSE:
            last_busy, seconds = time.monotonic(), BUSY_PAUSE
        elif time.monotonic() - last_busy < QUICK_SECONDS:
            seconds = QUICK_PAUSE
        time.sleep(seconds)

    vars(start_client_internal)["time"] = SimpleNamespace(**vars(time) | {"sleep": pause})
