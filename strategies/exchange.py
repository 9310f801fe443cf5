"""Sending messages, and handing on their replies as they come."""

import time
from collections.abc import Callable, Iterable, Iterator
from queue import SimpleQueue
from threading import Thread

from flwr.app import Error, Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

Answer = RecordDict | str
"""A reply's content, or why there is none."""
LATE = "it did not reply in time"
GONE = "it is not connected"
CAUSES = {
    ErrorCode.MESSAGE_UNAVAILABLE: LATE,
    ErrorCode.REPLY_MESSAGE_UNAVAILABLE: LATE,
    ErrorCode.NODE_UNAVAILABLE: GONE,
}
LONGEST_CAUSE = 1000
SHORTEST_PAUSE, LONGEST_PAUSE = 0.002, 0.25
PAUSE_SHARE = 0.02
"""Of the time since the last reply, so that looking adds little to a round of any length."""
LOOKS_A_SECOND = 40
"""At the SuperLink, for all sites together."""


def answer_in(reply: Message) -> Answer:
    if not reply.has_error():
        return reply.content
    return CAUSES.get(reply.error.code) or str(reply.error.reason)[:LONGEST_CAUSE]


class Mailbox:
    """The questions that a simulation has yet to answer.

    `Grid.send_and_receive` would hold all replies, and sleep 0.1 s or 3 s between looks.
    """

    def __init__(self, grid: Grid):
        self.grid = grid
        self.pending: dict[str, Message] = {}

    def send(self, messages: Iterable[Message]) -> None:
        messages = list(messages)
        self.grid.push_messages(messages)  # gives each its id
        self.pending |= {message.metadata.message_id: message for message in messages}

    def arrived(self) -> Iterator[tuple[Message, Message]]:
        """Each question that has been answered since the last call, with its reply. No waiting."""
        for reply in self._pull():
            if question := self.pending.pop(reply.metadata.reply_to_message_id, None):
                yield question, reply

    def _pull(self) -> Iterator[Message]:
        if self.pending:
            yield from self.grid.pull_messages(list(self.pending))

    def exchange(
        self,
        messages: Iterable[Message],
        timeout: float | None,
        ask_again: Callable[[Message, Message], Message | None] = lambda question, reply: None,
        on_wait: Callable[[float, list[Message]], None] = lambda seconds, questions: None,
    ) -> Iterator[Message]:
        """Each reply that comes in time. `ask_again` may put a new question in a reply's place."""
        self.send(messages)
        started = last_reply = time.monotonic()
        try:
            while self.pending:
                waited = time.monotonic() - started
                for question, reply in self.arrived():
                    last_reply = time.monotonic()
                    if again := ask_again(question, reply):
                        self.send([again])
                    else:
                        yield reply
                if not self.pending or (timeout is not None and waited > timeout):
                    return
                on_wait(waited, list(self.pending.values()))
                time.sleep(_pause(time.monotonic() - last_reply))
        finally:
            self.pending = {}


class SiteMailbox(Mailbox):
    """The same for real sites, where each reply is fetched by a thread of its own.

    Flower's `pull_messages` waits until every announced reply has been uploaded whole, and raises
    if one is malformed. So one site could stall or end the round for all.
    """

    def __init__(self, grid: Grid):
        super().__init__(grid)
        self._replies: SimpleQueue[Message] = SimpleQueue()

    def send(self, messages: Iterable[Message]) -> None:
        messages = list(messages)
        super().send(messages)
        for question in messages:
            Thread(target=self._fetch, args=(question,), daemon=True).start()

    def _fetch(self, question: Message) -> None:
        question_id, started = question.metadata.message_id, time.monotonic()
        while question_id in self.pending:
            try:
                replies = list(self.grid.pull_messages([question_id]))
                if any(reply.metadata.reply_to_message_id != question_id for reply in replies):
                    raise ValueError("it answers another message")
            except Exception as error:  # Flower's parsers raise many unrelated types
                replies = [_in_place_of_a_reply(question, f"its reply is malformed ({error!r})")]
            if replies:
                self._replies.put(replies[0])
                return
            time.sleep(max(len(self.pending) / LOOKS_A_SECOND, _pause(time.monotonic() - started)))

    def _pull(self) -> Iterator[Message]:
        while not self._replies.empty():
            yield self._replies.get()


def _pause(waited: float) -> float:
    return min(LONGEST_PAUSE, max(SHORTEST_PAUSE, PAUSE_SHARE * waited))


def _in_place_of_a_reply(question: Message, cause: str) -> Message:
    return Message(Error(ErrorCode.UNKNOWN, cause), reply_to=question)
