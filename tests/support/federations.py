"""The real ServerApp and ClientApp code, joined by a Grid that stays in this process."""

import math
import random
from uuid import uuid4

import numpy as np
import pytest
import torch
from flwr.app import Context, RecordDict
from safetensors.torch import load_file

from flrsp.config.defences import DefenceSettings
from flrsp.config.settings import Settings
from flrsp.defences.chain import Chain
from flrsp.experiments.run.serving import serve_run
from flrsp.experiments.run.start import reopen_run, start_run
from flrsp.model.layout import Layout
from flrsp.storage.run_folder import RunFolder
from flrsp.updates.update import Update
from flrsp_app.client import app as client_app

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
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

    def __init__(self, node_configs, tamper=None, app=client_app, run=None):
        self.run_id, self.run_config = uuid4().int, {"out": str(run.path)} if run else {}
        ids = random.SystemRandom().sample(range(2, 2**40), len(node_configs))
        self.nodes = dict(zip(ids, node_configs, strict=True))
        self.tamper, self.app, self.replies = tamper, app, {}

    def get_node_ids(self):
        return list(self.nodes)

    def push_messages(self, messages):
        for message in random.SystemRandom().sample(messages, len(messages)):
            message.metadata.__dict__["_message_id"] = str(uuid4())
            node = message.metadata.dst_node_id
            context = Context(self.run_id, node, self.nodes[node], RecordDict(), self.run_config)
            reply = self.app(message, context)
            if self.tamper and message.metadata.message_type == "train":
                server_round = int(
                    message.metadata.group_id or message.content["config"]["server-round"]
                )
                reply = self.tamper(reply, list(self.nodes).index(node), server_round)
            if reply:
                self.replies[message.metadata.message_id] = reply
        return [message.metadata.message_id for message in messages]

    def pull_messages(self, message_ids):
        ready = [key for key in list(self.replies) if key in message_ids]
        return [self.replies.pop(key) for key in ready]

    def send_and_receive(self, messages, timeout=None):
        return self.pull_messages(self.push_messages(list(messages)))


def simulated_nodes(count):
    return [{"partition-id": number, "num-partitions": count} for number in range(count)]


def tiny(changes=None):
    return Settings.parse(TINY | (changes or {}))


def train(folder, changes=None, tamper=None):
    run = RunFolder(folder)
    prepared = start_run(tiny(changes), run)
    grid = LocalGrid(simulated_nodes(prepared.settings.clients), tamper, run=run)
    serve_run(grid, run, prepared)
    return run


def resume(folder, tamper=None):
    run = RunFolder(folder)
    grid = LocalGrid(simulated_nodes(run.settings().clients), tamper, run=run)
    serve_run(grid, run, reopen_run(run))
    return run


def weights(run):
    return load_file(run.model)


def truth_of(run):
    return {str(file.relative_to(run.truth)): load_file(file) for file in run.truth.glob("*/*")}


def assert_same_model(one, other):
    torch.testing.assert_close(weights(one), weights(other), rtol=0, atol=0)


def assert_finite(run):
    assert all(tensor.isfinite().all() for tensor in weights(run).values())
    assert math.isfinite(run.metrics()[0][-1]["loss"])


def stop_in_round(number):
    def tamper(reply, client, server_round):
        if server_round == number:
            raise KeyboardInterrupt
        return reply

    return tamper


def defend(vector, settings, generator, examples=1, statistics=0):
    """A vector through the defences that `settings` name. Its last values may be statistics."""
    layout = Layout({"w": (len(vector) - statistics,)}, {"running_var": (statistics,)}, {})
    chain = Chain(DefenceSettings.parse(settings))
    return chain.apply(vector, layout, examples, lambda purpose: generator)


def share(vector, rate, generator, examples):
    return defend(vector, {"mask-rate": rate}, generator, examples)


def update_of(values, mask, examples=1):
    values, mask = np.asarray(values, np.float32), np.asarray(mask, bool)
    return Update(values[mask], np.packbits(mask), len(mask), examples)
