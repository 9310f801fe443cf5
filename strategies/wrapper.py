"""The base of strategies that stand between another strategy and its clients' replies."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.common import Parameters
from flwr.compat.common.recorddict_compat import (
    fitres_to_recorddict,
    parameters_to_arrayrecord,
    recorddict_to_fitres,
)
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from flrsp.strategies.exchange import Answer, answer_in
from flrsp.updates import numpy_client, wire

INTERCEPTED = ("configure_train", "aggregate_train")
INTERCEPTED_OLDER = ("configure_fit", "aggregate_fit")
"""The same two steps in the strategies of `NumPyClient` apps."""


class Wrapper(Strategy):
    """Behaves as the strategy inside, in either of Flower's two APIs.

    A subclass sees what is sent, in `sending`, and what comes back, in `received`.
    """

    def __init__(self, strategy: Any):
        self.strategy = strategy
        names = INTERCEPTED + INTERCEPTED_OLDER
        self._own = {name: getattr(strategy, name) for name in names if hasattr(strategy, name)}
        self._wanted = False

    def sending(self, server_round: int, arrays: ArrayRecord) -> bool:
        """Return whether `received` wants this round's replies."""
        raise NotImplementedError

    def received(self, answers: dict[int, Answer]) -> None:
        """By node. Contents may be changed, and a node that is deleted is left out."""
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        if name == "strategy":  # not yet set, while being copied or unpickled
            raise AttributeError(name)
        return getattr(self.strategy, name)

    def inside(self) -> Iterator[Any]:
        """The strategy, and any that it wraps in turn."""
        strategy = self.strategy
        while strategy is not None:
            yield strategy
            strategy = getattr(strategy, "strategy", None)

    def weight_key(self) -> str:
        """The metric by which the strategy weights its clients."""
        innermost = list(self.inside())[-1]
        if hasattr(innermost, "aggregate_fit"):
            return numpy_client.EXAMPLES
        keys = (getattr(strategy, "weighted_by_key", None) for strategy in self.inside())
        return next(filter(None, keys), wire.EXAMPLES)

    def start(self, *arguments: Any, **options: Any) -> Result:
        """The strategy's own loop, which an app may have rewritten, with us in its calls."""
        with self._in_the_calls_of(self.strategy):
            return self.strategy.start(*arguments, **options)

    @contextmanager
    def _in_the_calls_of(self, strategy: Any) -> Iterator[None]:
        before = {name: vars(strategy)[name] for name in INTERCEPTED if name in vars(strategy)}
        vars(strategy).update({name: getattr(self, name) for name in INTERCEPTED})
        try:
            yield
        finally:
            for name in INTERCEPTED:
                del vars(strategy)[name]
            vars(strategy).update(before)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        messages = self._own["configure_train"](server_round, arrays, config, grid)
        self._wanted = self.sending(server_round, arrays)
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        if self._wanted:
            replies = list(replies)
            answers = {reply.metadata.src_node_id: answer_in(reply) for reply in replies}
            self.received(answers)
            replies = [reply for reply in replies if reply.metadata.src_node_id in answers]
        return self._own["aggregate_train"](server_round, replies)

    def configure_fit(self, server_round: int, parameters: Parameters, client_manager: Any) -> Any:
        instructions = self._own["configure_fit"](server_round, parameters, client_manager)
        arrays = parameters_to_arrayrecord(parameters, keep_input=True)
        self._wanted = self.sending(server_round, arrays)
        return instructions

    def aggregate_fit(self, server_round: int, results: list[Any], failures: list[Any]) -> Any:
        if self._wanted:
            proxies = {proxy.node_id: proxy for proxy, _ in results}
            answers: dict[int, Answer] = {
                proxy.node_id: fitres_to_recorddict(result, keep_input=True)
                for proxy, result in results
            }
            self.received(answers)
            results = [
                (proxies[node], recorddict_to_fitres(content, keep_input=True))
                for node, content in answers.items()
                if not isinstance(content, str)
            ]
        return self._own["aggregate_fit"](server_round, results, failures)

    def summary(self) -> None:
        self.strategy.summary()

    def configure_evaluate(self, *arguments: Any, **options: Any) -> Any:
        return self.strategy.configure_evaluate(*arguments, **options)

    def aggregate_evaluate(self, *arguments: Any, **options: Any) -> Any:
        return self.strategy.aggregate_evaluate(*arguments, **options)
