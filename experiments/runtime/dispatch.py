"""Taking the place of the loop in which Flower's simulation passes messages to its Ray back end.

That loop looks for messages every 0.1 s, at a cost that grows with the square of the clients. It
copies the weights for each client, and keeps dead workers. It has no settings, so this reaches
into Flower 1.42, and a test checks that it still takes hold. Flower goes on making the nodes, the
back end and its actors.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from threading import Event
from typing import TYPE_CHECKING, Any

from flwr.app import Context, Message
from flwr.server.superlink.fleet.vce import vce_api

if TYPE_CHECKING:
    from flwr.server.superlink.fleet.vce.backend.raybackend import RayBackend

MakeApp = Callable[[], Callable[[Message, Context], Message]]
"""Called on a worker, for each message."""


@dataclass(frozen=True)
class Engine:
    backend: "RayBackend"
    make_app: MakeApp
    contexts: Mapping[int, Context]
    """By node id, in the order of the clients."""


_handed_over: Future[Callable[[], Engine]] = Future()


def take_over_dispatch() -> None:
    """Call it while the ClientApp is imported, which Flower does just before it starts the loop."""
    vars(vce_api)["run_api"] = _hand_over


def engine() -> Engine:
    """For the ServerApp of a simulation. It starts Ray as Flower would, unless Ray is running."""
    return _handed_over.result()()


def _hand_over(
    app_fn: MakeApp,
    backend_fn: Callable[[], "RayBackend"],
    nodes_mapping: Mapping[int, int],
    state_factory: object,
    node_info_stores: Mapping[int, Any],
    f_stop: Event,
    metrics: object,
) -> None:
    contexts = {
        node: info.context
        for node in nodes_mapping
        for info in node_info_stores[node].run_infos.values()
    }
    _handed_over.set_result(lambda: Engine(backend_fn(), app_fn, contexts))
    f_stop.wait()  # until the ServerApp has returned
