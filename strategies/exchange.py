"""Sending messages and collecting their replies."""

import time
from collections.abc import Iterable

from flwr.app import Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from flrsp.errors import BadInputError

EXPIRED = (ErrorCode.MESSAGE_UNAVAILABLE, ErrorCode.REPLY_MESSAGE_UNAVAILABLE)


def exchange(grid: Grid, messages: Iterable[Message], timeout: float | None) -> dict[int, Message]:
    """The reply of each node that gave one in time.

    `Grid.send_and_receive` would sleep 0.1 s (simulation) or 3 s between looks.
    """
    messages = list(messages)
    grid.push_messages(messages)  # gives each its id
    pending = {m.metadata.message_id: m.metadata.dst_node_id for m in messages}
    started = time.monotonic()
    replies: dict[int, Message] = {}
    while pending:
        for reply in grid.pull_messages(list(pending)):
            # The SuperLink itself answers for a lost node, so the sender does not tell whose it is.
            if node := pending.pop(reply.metadata.reply_to_message_id, None):
                replies[node] = reply
        waited = time.monotonic() - started
        if not pending or (timeout is not None and waited > timeout):
            break
        time.sleep(min(0.25, max(0.005, waited / 50)))
    return replies


def content_of(reply: Message | None) -> RecordDict:
    """A reply's content. The error raised in its place says why there is none."""
    if reply is None or (reply.has_error() and reply.error.code in EXPIRED):
        raise BadInputError("it did not reply in time")
    if reply.has_error():
        raise BadInputError(reply.error.reason)
    return reply.content
