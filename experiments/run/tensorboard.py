"""A run's metrics for TensorBoard, if that is installed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from flrsp.storage.run_folder import Row, RunFolder


@contextmanager
def tensorboard_log(run: RunFolder, next_round: int) -> Iterator[Callable[[Row], None]]:
    """What an earlier process logged from `next_round` on is hidden, as it will be done again."""
    if not find_spec("tensorboard"):
        yield lambda row: None
        return
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(run.tensorboard), purge_step=next_round) as writer:

        def record(row: Row) -> None:
            sites = {f"sites/{name}": own["accuracy"] for name, own in row.get("sites", {}).items()}
            for key, value in (row | sites).items():
                if key != "round" and isinstance(value, int | float):
                    writer.add_scalar(key, value, row["round"])
            writer.flush()

        yield record
