"""The Grid's own logic, over a back end that is a plain function."""

from threading import Event
from types import SimpleNamespace

import pytest
from flwr.app import Context, Message, RecordDict
from ray.exceptions import ObjectLostError

from flrsp.errors import WorkerLostError
from flrsp.experiments.runtime.dispatch import Engine
from flrsp.experiments.runtime.ray_grid import AHEAD, RayGrid
from flrsp.strategies.exchange import Mailbox

WORKERS, NODES = 2, range(2, 42)


def grid_over(work):
    def process_message(message, context):
        work(message)
        return Message(RecordDict(), reply_to=message), context

    backend = SimpleNamespace(num_workers=WORKERS, process_message=process_message)
    contexts = {node: Context(1, node, {}, RecordDict(), {}) for node in NODES}
    return RayGrid(SimpleNamespace(), Engine(backend, None, contexts))


def orders(server_round):
    return [Message(RecordDict(), node, "train", group_id=str(server_round)) for node in NODES]


def test_a_slow_client_lets_only_a_few_later_uploads_pile_up():
    released, before_release = Event(), []

    def work(message):
        if message.metadata.dst_node_id == NODES[0]:
            released.wait()
        elif not released.is_set():
            before_release.append(message.metadata.dst_node_id)

    grid = grid_over(work)
    replies = Mailbox(grid).exchange(orders(1), None)
    early = [next(replies).metadata.src_node_id for _ in range(AHEAD * WORKERS - 1)]
    released.set()
    assert len(list(replies)) == len(NODES) - len(early)
    assert before_release == early == list(NODES[1 : AHEAD * WORKERS])
    grid.close()


def test_what_is_left_of_a_round_that_timed_out_does_not_hold_up_the_next():
    released, worked = Event(), []

    def work(message):
        worked.append(message.metadata.group_id)
        if message.metadata.group_id == "1":
            released.wait()

    grid = grid_over(work)
    assert not list(Mailbox(grid).exchange(orders(1), timeout=0))
    mailbox = Mailbox(grid)
    mailbox.send(orders(2))
    released.set()
    assert len(list(mailbox.exchange([], None))) == len(NODES)
    assert worked.count("1") <= WORKERS
    grid.close()


def test_a_reply_that_was_lost_with_its_node_is_a_lost_worker():
    def work(message):
        raise ObjectLostError("00", None, "")

    grid = grid_over(work)
    with pytest.raises(WorkerLostError):
        list(Mailbox(grid).exchange(orders(1), None))
    grid.close()
