"""FLRSP's server side around any other strategy."""

import numpy as np
from flwr.app import Array, ArrayRecord, RecordDict

from flrsp.errors import BadInputError
from flrsp.strategies.exchange import Answer
from flrsp.strategies.mod_replies import collect_replies, header_in, update_in
from flrsp.strategies.wrapper import Wrapper
from flrsp.updates import named_arrays, numpy_client, wire


class Unmask(Wrapper):
    """Gives a strategy whole arrays in place of the updates that `FlrspMod` sends.

    A withheld coordinate is filled with the mean of the clients that shared it, so that a weighted
    mean of the replies is FLRSP's.
    """

    def sending(self, server_round: int, arrays: ArrayRecord) -> bool:
        self._sent = named_arrays.state_of({"sent": arrays})
        return True

    def received(self, answers: dict[int, Answer]) -> None:
        layout = named_arrays.layout_of(self._sent)
        collector = collect_replies(answers, layout, self.weight_key())
        if not collector.accepted:
            return
        mean = collector.total.mean()
        for node, content in list(answers.items()):
            if isinstance(content, str):
                continue  # the strategy hears of a client's error, as it would without us
            if str(node) in collector.left_out:
                del answers[node]
                continue
            change = _on_its_own(content) if self._clips_each_client() else _filled(content, mean)
            state = named_arrays.moved_state(self._sent, layout, change)
            _put_back(content, ArrayRecord({name: Array(array) for name, array in state.items()}))

    def _clips_each_client(self) -> bool:
        """Flower's DP wrappers, in both of its APIs, are the ones that have a noise multiplier."""
        return any(hasattr(strategy, "noise_multiplier") for strategy in self.inside())


def _filled(content: RecordDict, mean: np.ndarray) -> np.ndarray:
    update, change = update_in(content), mean.copy()
    change[update.mask()] = update.values
    return change


def _on_its_own(content: RecordDict) -> np.ndarray:
    """Clipping bounds a client's effect only if no other reply holds its values. So nothing is
    filled in, and what was shared is scaled up to be right on average."""
    rate = header_in(content).get(wire.MASK_RATE)
    if not isinstance(rate, float) or not 0 <= rate < 1:
        raise BadInputError("A reply does not state its mask rate. Upgrade FLRSP on the clients.")
    return update_in(content).dense() / np.float32(1 - rate)


def _put_back(content: RecordDict, arrays: ArrayRecord) -> None:
    """Make the reply look as it did before the mod."""
    if numpy_client.ARRAYS in content:
        for key in header_in(content):
            del content.config_records[numpy_client.METRICS][numpy_client.HEADER_PREFIX + key]
        content[numpy_client.ARRAYS] = arrays
    else:
        name = str(header_in(content).get(wire.REPLACES, "arrays"))
        del content[wire.UPDATE], content[wire.HEADER]
        content[name] = arrays
