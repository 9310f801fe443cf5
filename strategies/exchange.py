"""Sending messages, and handing on their replies as they come."""

import time
from collections.abc import Iterable, Iterator

from flwr.app import Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

Answer = RecordDict | str
"""A reply's content, or why there is none."""
LATE = "it did not reply in time"
EXPIRED = (ErrorCode.MESSAGE_UNAVAILABLE, ErrorCode.REPLY_MESSAGE_UNAVAILABLE)
SHORTEST_PAUSE, LONGEST_PAUSE = 0.005, 0.25
PAUSE_SHARE = 0.02
"""Of the time waited so far, so that looking adds little to a short round or to a long one."""


def exchange(grid: Grid, messages: Iterable[Message], timeout: float | None) -> Iterator[Message]:
    """Each reply that comes in time.

    `Grid.send_and_receive` would hold them all, and sleep 0.1 s or 3 s between looks.
    """
    messages = list(messages)
    grid.push_messages(messages)  # gives each its id
    pending = {message.metadata.message_id for message in messages}
    started = time.monotonic()
    while pending:
        waited = time.monotonic() - started
        for reply in grid.pull_messages(list(pending)):
            if reply.metadata.reply_to_message_id in pending:
                pending.remove(reply.metadata.reply_to_message_id)
                yield reply
        if not pending or (timeout is not None and waited > timeout):
            return
        time.sleep(min(LONGEST_PAUSE, max(SHORTEST_PAUSE, PAUSE_SHARE * waited)))


def answer_in(reply: Message) -> Answer:
    if not reply.has_error():
        return reply.content
    return LATE if reply.error.code in EXPIRED else str(reply.error.reason)
