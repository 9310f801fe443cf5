"""Sending messages and collecting their replies."""

import time
from collections.abc import Iterable

from flwr.app import Message
from flwr.serverapp import Grid


def exchange(grid: Grid, messages: Iterable[Message], timeout: float | None) -> list[Message]:
    """Like `Grid.send_and_receive`, which sleeps 0.1 s (simulation) or 3 s between looks."""
    pending = set(grid.push_messages(list(messages)))
    started = time.monotonic()
    replies: list[Message] = []
    while pending:
        arrived = list(grid.pull_messages(list(pending)))
        replies += arrived
        pending -= {reply.metadata.reply_to_message_id for reply in arrived}
        waited = time.monotonic() - started
        if not pending or (timeout is not None and waited > timeout):
            break
        time.sleep(min(0.25, max(0.005, waited / 50)))
    return replies
