"""A client for its whole life."""

import secrets
from functools import partial

import numpy as np
from flwr.app import ConfigRecord, MetricRecord, RecordDict

from flrsp.clients.client import FlrspClient
from flrsp.clients.reply import sealed_records, update_records
from flrsp.clients.role import Role, Scores
from flrsp.config.job import Job
from flrsp.memory import drop_old_messages
from flrsp.messages.instruction import Instruction
from flrsp.sealing.seal import Unsealed, seal
from flrsp.seeds import stream_seed
from flrsp.updates import wire


class Node:
    def __init__(self, role: Role):
        self.role = role

    def answer(self, instruction: Instruction) -> RecordDict:
        handlers = {"query": self.introduce, "train": self.train, "evaluate": self.evaluate}
        return handlers[instruction.order.kind](instruction)

    def client(self, job: Job, seed: int) -> FlrspClient:
        return FlrspClient(self.role.workbench(job), self.role.holdings(job), seed)

    def introduce(self, instruction: Instruction) -> RecordDict:
        """Tell the server who this node is. Node ids change between runs; names do not."""
        introduction = self.role.introduce(instruction).to_json()
        return RecordDict({"client": ConfigRecord({"introduction": introduction})})

    def train(self, instruction: Instruction) -> RecordDict:
        job, order = instruction.job, instruction.order
        drop_old_messages()
        weights = self.role.weights(instruction)
        made = self.role.update(
            instruction, weights, partial(self._make, job, order.round, weights)
        )
        if job.sealed:
            replica = self.role.replica(job)
            sealed = seal(made, order.total, weights, replica.layout, job, replica.secret)
            reply = sealed_records(
                *sealed, replica.checkpoint() if order.wants_checkpoint else None
            )
        else:
            reply = update_records(made.update)
        reply["metrics"] = MetricRecord({**made.scores})
        return reply

    def _make(
        self, job: Job, server_round: int, weights: np.ndarray, seed: int
    ) -> tuple[Unsealed, FlrspClient]:
        client = self.client(job, seed)
        update, scores = client.update(weights, server_round)
        name = client.holdings.name
        mask_seed = stream_seed(seed, "mask", name, server_round)
        return Unsealed(name, server_round, update, scores, mask_seed, secrets.token_hex()), client

    def evaluate(self, instruction: Instruction) -> RecordDict:
        weights = self.role.weights(instruction)
        scores = self.role.scores(
            instruction, weights, partial(self._score, instruction.job, weights)
        )
        return RecordDict({"metrics": MetricRecord({**scores})})

    def _score(self, job: Job, weights: np.ndarray) -> Scores:
        if not len(self.role.holdings(job).dataset.test):
            return {}
        loss, examples, metrics = self.client(job, seed=0).evaluate([weights], {})
        return {"loss": loss, "accuracy": float(metrics["accuracy"]), wire.EXAMPLES: examples}
