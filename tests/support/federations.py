"""The real ServerApp and ClientApp code, joined by a Grid that stays in this process."""

import random
from uuid import uuid4

import numpy as np
import torch
from flwr.app import Context, RecordDict
from safetensors.torch import load_file

from flrsp.config.settings import Settings
from flrsp.experiments.run.federation import Federation
from flrsp.experiments.run.preparation import reopen_run, start_run
from flrsp.storage.run_folder import RunFolder
from flrsp.updates.update import Update
from flrsp_app.client import app as client_app

TINY = {
    "model": "test_resnet",
    "clients": 3,
    "rounds": 2,
    "max-train": 60,
    "max-test": 20,
    "batch-size": 8,
    "device": "cpu",
}


class LocalGrid:
    """Gives nodes new ids each time and returns their replies in a random order."""

    def __init__(self, node_configs, tamper=None, app=client_app):
        ids = random.SystemRandom().sample(range(2, 2**40), len(node_configs))
        self.nodes = dict(zip(ids, node_configs, strict=True))
        self.tamper, self.app, self.replies = tamper, app, []

    def get_node_ids(self):
        return list(self.nodes)

    def push_messages(self, messages):
        for message in random.SystemRandom().sample(messages, len(messages)):
            message.metadata.__dict__["_message_id"] = str(uuid4())
            node = message.metadata.dst_node_id
            reply = self.app(message, Context(1, node, self.nodes[node], RecordDict(), {}))
            if self.tamper and message.metadata.message_type == "train":
                server_round = message.content["config"]["server-round"]
                reply = self.tamper(reply, list(self.nodes).index(node), server_round)
            self.replies += [reply] if reply else []
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, message_ids):
        replies, self.replies = self.replies, []
        return replies

    def send_and_receive(self, messages, timeout=None):
        return self.pull_messages(self.push_messages(list(messages)))


def simulated_nodes(count):
    return [{"partition-id": number, "num-partitions": count} for number in range(count)]


def tiny(changes=None):
    return Settings.parse(TINY | (changes or {}))


def train(folder, changes=None, tamper=None):
    run = RunFolder(folder)
    prepared = start_run(tiny(changes), run)
    grid = LocalGrid(simulated_nodes(prepared.plan.settings.clients), tamper)
    Federation(grid, run, prepared).train()
    return run


def resume(folder):
    run = RunFolder(folder)
    Federation(LocalGrid(simulated_nodes(run.settings().clients)), run, reopen_run(run)).train()
    return run


def weights(run):
    return load_file(run.model)


def assert_same_model(one, other):
    torch.testing.assert_close(weights(one), weights(other), rtol=0, atol=0)


def update_of(values, mask, examples=1):
    values, mask = np.asarray(values, np.float32), np.asarray(mask, bool)
    return Update(values[mask], np.packbits(mask), len(mask), examples)
