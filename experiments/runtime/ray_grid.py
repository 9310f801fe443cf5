"""A simulation's Grid, which calls Flower's Ray back end as soon as there is a message."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from copy import copy
from functools import partial
from threading import Event
from typing import NamedTuple, cast
from uuid import uuid4

import ray
from flwr.app import ArrayRecord, Context, Error, Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.superlink.grid import InMemoryGrid
from ray.exceptions import RayError, RayTaskError

from flrsp.errors import WorkerLostError
from flrsp.experiments.runtime.dispatch import Engine, MakeApp

AHEAD = 4
"""For each worker, how far training may run ahead of the oldest reply that the server has not
taken. Replies are added in order, so this bounds the uploads that wait in memory."""


class _Question(NamedTuple):
    reply: Future[Message]
    taken: Event
    round: str | None
    """Of an order to train, which is of no use once another round has begun."""


class RayGrid(InMemoryGrid):
    def __init__(
        self,
        grid: InMemoryGrid,
        engine: Engine,
        on_return: Callable[[Context], None] = lambda context: None,
    ):
        """`on_return` sees a client's context after each message, before its reply counts."""
        vars(self).update(vars(grid))
        self._backend, self._contexts = engine.backend, engine.contexts
        self._backend.app_fn = partial(_fetching_arrays, engine.make_app)  # type: ignore[assignment]
        self._on_return = on_return
        self._threads = ThreadPoolExecutor(self._backend.num_workers)
        self._questions: dict[str, _Question] = {}
        self._latest: deque[Event] = deque(maxlen=AHEAD * self._backend.num_workers)
        self._working: set[Future[Message]] = set()

    @property
    def is_busy(self) -> bool:
        return bool(self._working)

    def get_node_ids(self) -> Iterable[int]:
        return list(self._contexts)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        stored: dict[int, ArrayRecord] = {}
        messages = list(messages)
        if rounds := {m.metadata.group_id for m in messages if m.metadata.message_type == "train"}:
            self._abandon(keep={None, *rounds})
        for message in messages:
            vars(message.metadata)["_message_id"] = str(uuid4())  # as Flower's own grids do
            self._ask(_with_stored_arrays(message, stored))
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        answered = [key for key in message_ids if self._questions[key].reply.done()]
        questions = [self._questions.pop(key) for key in answered]
        for question in questions:
            question.taken.set()
        return [question.reply.result() for question in questions]

    def close(self) -> None:
        self._abandon(keep=set())
        self._threads.shutdown(wait=False)

    def _ask(self, message: Message) -> None:
        taken, turn, server_round = Event(), None, None
        if message.metadata.message_type == "train":
            turn = self._latest[0] if len(self._latest) == self._latest.maxlen else None
            server_round = message.metadata.group_id
            self._latest.append(taken)
        reply = self._threads.submit(self._answer, message, turn)
        self._working.add(reply)
        reply.add_done_callback(self._working.discard)
        self._questions[message.metadata.message_id] = _Question(reply, taken, server_round)

    def _abandon(self, keep: set[str | None]) -> None:
        stale = [key for key, question in self._questions.items() if question.round not in keep]
        for key in reversed(stale):  # the last first, so that none starts when its turn comes
            question = self._questions.pop(key)
            question.reply.cancel()
            question.taken.set()

    def _answer(self, message: Message, turn: Event | None) -> Message:
        if turn:
            turn.wait()
        node = message.metadata.dst_node_id
        try:
            reply, context = self._backend.process_message(message, self._contexts[node])
        except RayTaskError as error:
            return Message(Error(ErrorCode.UNKNOWN, str(error.cause)), reply_to=message)
        except RayError as error:
            raise WorkerLostError(error) from error
        self._on_return(context)
        self._contexts[node].state = context.state
        return reply


def _with_stored_arrays(message: Message, stored: dict[int, ArrayRecord]) -> Message:
    """A copy that refers to Ray's object store. The clients of a machine share one copy there."""
    records: Mapping[str, ArrayRecord] = message.content.array_records
    for record in records.values():
        if id(record) not in stored:
            stored[id(record)] = ArrayRecord()
            for name, array in record.items():
                stored[id(record)][name] = reference = copy(array)
                reference.data = ray.put(array.data)  # type: ignore[assignment]
    sent = copy(message)
    sent.content = RecordDict(
        {**message.content, **{name: stored[id(record)] for name, record in records.items()}}
    )
    return sent


def _fetching_arrays(make_app: MakeApp) -> Callable[[Message, Context], Message]:
    def app(message: Message, context: Context) -> Message:
        for record in message.content.array_records.values():
            for array in record.values():
                array.data = ray.get(cast("ray.ObjectRef[bytes]", array.data))
        return make_app()(message, context)

    return app
