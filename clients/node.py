"""A client for its whole life."""

from typing import Protocol

import numpy as np
from flwr.app import ConfigRecord, MetricRecord, RecordDict

from flrsp.clients.client import FlrspClient
from flrsp.clients.holdings import Holdings
from flrsp.clients.reply import RefusalError, update_records
from flrsp.clients.workbench import Workbench
from flrsp.config.job import Job
from flrsp.memory import drop_old_messages
from flrsp.updates import wire
from flrsp.updates.update import Update


class Role(Protocol):
    """All that differs between a simulated client and a real site."""

    def holdings(self, job: Job) -> Holdings: ...

    def workbench(self, job: Job) -> Workbench: ...

    def seed(self, job: Job) -> int: ...

    def before_training(self, job: Job) -> None:
        """Raise a `RefusalError` if no update may be made."""

    def after_training(self, client: FlrspClient, server_round: int, update: Update) -> None: ...

    def before_scoring(self, job: Job) -> None:
        """Raise a `RefusalError` if no score may leave."""

    def explain(self, error: Exception) -> str:
        """What the server may know of a failure."""


class Node:
    def __init__(self, role: Role):
        self.role = role

    def client(self, job: Job) -> FlrspClient:
        return FlrspClient(self.role.workbench(job), self.role.holdings(job), self.role.seed(job))

    def introduce(self, job: Job, content: RecordDict) -> RecordDict:
        """Tell the server who this node is. Node ids change between runs; names do not."""
        holdings = self.role.holdings(job)
        sizes = {"examples": len(holdings.train), "side": holdings.dataset.side}
        return RecordDict({"client": ConfigRecord({"name": holdings.name, **sizes})})

    def train(self, job: Job, content: RecordDict) -> RecordDict:
        self.role.before_training(job)
        client, server_round = self.client(job), int(str(content["config"]["server-round"]))
        drop_old_messages()
        update, scores = client.update(weights_in(content), server_round)
        self.role.after_training(client, server_round, update)
        reply = update_records(update)
        reply["metrics"] = MetricRecord({**scores})
        return reply

    def evaluate(self, job: Job, content: RecordDict) -> RecordDict:
        self.role.before_scoring(job)
        if not len(self.role.holdings(job).dataset.test):
            raise RefusalError("this site has no test images")
        loss, examples, metrics = self.client(job).evaluate([weights_in(content)], {})
        scores = {"loss": loss, "accuracy": float(metrics["accuracy"]), wire.EXAMPLES: examples}
        return RecordDict({"metrics": MetricRecord({**scores})})


def weights_in(content: RecordDict) -> np.ndarray:
    return wire.decode_vector(content.array_records["arrays"]["weights"])
