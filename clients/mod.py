"""FLRSP's client side for any Flower app."""

import sys
from collections.abc import Sequence

import numpy as np
import torch
from flwr.app import ArrayRecord, Context, Message, MessageType, RecordDict
from flwr.clientapp.typing import ClientAppCallable

from flrsp.clients.reply import update_records
from flrsp.config.defences import DefenceSettings
from flrsp.config.floors import FLOORS
from flrsp.defences.chain import Chain
from flrsp.defences.draft import Defence
from flrsp.errors import BadInputError, RefusalError
from flrsp.plugins import load_plugin
from flrsp.updates import named_arrays, numpy_client, wire
from flrsp.updates.named_arrays import State
from flrsp.updates.update import Update


class FlrspMod:
    """Replaces the weights in a training reply with a defended change.

    Pair it with `Flrsp` or `Unmask`. A reply that cannot be masked raises, so that whole weights
    never leave. Its metrics pass as they are.
    """

    def __init__(
        self,
        mask_rate: float = DefenceSettings().mask_rate,
        examples_key: str = wire.EXAMPLES,
        *,
        top_k: float | None = None,
        bits: int | None = None,
        noise: float | None = None,
        defence: str | Defence | Sequence[str | Defence] = (),
        min_images: int | None = None,
    ):
        given = {"mask-rate": mask_rate, "top-k": top_k, "bits": bits, "noise": noise}
        self.settings = DefenceSettings.parse(given)
        self.mask_rate, self.examples_key, self.min_images = mask_rate, examples_key, min_images
        own = [defence] if isinstance(defence, str) or callable(defence) else defence
        self._chain = Chain(self.settings, [_loaded(each) for each in own])

    def __call__(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        if message.metadata.message_type.partition(".")[0] != MessageType.TRAIN:
            return call_next(message, context)
        before = named_arrays.state_of(message.content.array_records)
        reply = call_next(message, context)
        if reply.has_error():
            return reply
        content = reply.content
        after = named_arrays.state_of(content.array_records)
        from_numpy_client = numpy_client.ARRAYS in content
        if from_numpy_client:  # its arrays have an order, and no names
            after = dict(zip(before, after.values(), strict=False))
        examples = _count(
            content, numpy_client.EXAMPLES if from_numpy_client else self.examples_key
        )
        self._require_enough(examples, context)
        update = self._defend(before, after, examples)
        header = wire.header_of(update) | {wire.MASK_RATE: float(self.settings.mask_rate)}
        if from_numpy_client:
            content[numpy_client.ARRAYS] = ArrayRecord(list(update.arrays().values()))
            prefixed = {numpy_client.HEADER_PREFIX + key: value for key, value in header.items()}
            content.config_records[numpy_client.METRICS].update(prefixed)
        else:
            (name,) = content.array_records
            del content[name]
            content.update(update_records(update))
            content.config_records[wire.HEADER].update(header | {wire.REPLACES: name})
        return reply

    def _require_enough(self, examples: int, context: Context) -> None:
        floor = self.min_images
        if floor is None:
            floor = 0 if _is_simulated(context) else max(FLOORS.values())  # any optimiser
        if examples < floor:
            raise RefusalError(
                f"FlrspMod refused to send an update made from {examples} image(s), which an "
                f"attacker may rebuild. Its min_images is {floor}."
            )

    def _defend(self, before: State, after: State, examples: int) -> Update:
        layout = named_arrays.layout_of(before)
        change = torch.from_numpy(named_arrays.flatten(layout, after, minus=before))
        return self._chain.apply(change, layout, examples, lambda purpose: np.random.default_rng())


def _loaded(defence: str | Defence) -> Defence:
    return load_plugin("defence", defence) if isinstance(defence, str) else defence


def _count(content: RecordDict, key: str) -> int:
    counts = [metrics[key] for metrics in content.metric_records.values() if key in metrics]
    if len(counts) != 1 or isinstance(counts[0], list):
        raise BadInputError(
            f"A training reply needs one metric called {key}, with its number of images. If yours "
            "has another name, give it as FlrspMod(examples_key=...)."
        )
    return int(counts[0])


def _is_simulated(context: Context) -> bool:
    """Flower tells a mod nothing of its runtime, and tutorials give real SuperNodes a partition
    id too. So a node counts as real unless it is also one of Ray's workers."""
    ray = sys.modules.get("ray")
    in_ray = ray is not None and ray.is_initialized() and ray.get_runtime_context().get_actor_id()
    return bool(in_ray) and "partition-id" in context.node_config
