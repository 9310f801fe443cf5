"""FLRSP's client side for any Message-API app."""

from dataclasses import dataclass

import numpy as np
import torch
from flwr.app import Context, Message, MessageType
from flwr.clientapp.typing import ClientAppCallable

from flrsp.clients.reply import update_records
from flrsp.config.settings import Settings
from flrsp.defences.mask import share
from flrsp.errors import BadInputError
from flrsp.updates import named_arrays, wire


@dataclass(frozen=True)
class FlrspMod:
    """Replaces the weights in a training reply with a masked change. Pair it with `Flrsp`.

    A reply that cannot be masked raises, so that whole weights never leave. Its metrics pass as
    they are.
    """

    mask_rate: float = Settings().mask_rate
    examples_key: str = wire.EXAMPLES
    """The metric that holds the client's weight in the average."""

    def __post_init__(self) -> None:
        Settings.parse({"mask-rate": self.mask_rate})

    def __call__(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        if message.metadata.message_type.partition(".")[0] != MessageType.TRAIN:
            return call_next(message, context)
        before = named_arrays.state_of(message.content.array_records)
        reply = call_next(message, context)
        if reply.has_error():
            return reply
        content = reply.content
        counts = [
            m[self.examples_key] for m in content.metric_records.values() if self.examples_key in m
        ]
        if len(counts) != 1 or isinstance(counts[0], list):
            raise BadInputError(f"A training reply needs one metric called {self.examples_key}.")
        change = named_arrays.flatten(
            named_arrays.layout_of(before), named_arrays.state_of(content.array_records), before
        )
        update = share(
            torch.from_numpy(change), self.mask_rate, np.random.default_rng(), int(counts[0])
        )
        del content[next(iter(content.array_records))]
        content.update(update_records(update))
        return reply
