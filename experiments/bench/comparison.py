"""One line of the benchmark's table."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

HEADER = "| Work | FLRSP | Peer | Peer's figure | Peer / FLRSP (range) |\n|---|---|---|---|---|"


@dataclass(frozen=True)
class Comparison:
    work: str
    ours: Sequence[float]
    peer: str
    theirs: Sequence[float]
    unit: str = "s"

    def __str__(self) -> str:
        """Medians, their ratio, and the ratios of the extremes."""
        ours, theirs = median(self.ours), median(self.theirs)
        low, high = min(self.theirs) / max(self.ours), max(self.theirs) / min(self.ours)
        spread = f" ({low:.2f} to {high:.2f})" if low < high else ""
        numbers = [f"{value:.3g}" if value < 100 else f"{value:,.0f}" for value in (ours, theirs)]
        figures = [f"{number} {self.unit}".strip() for number in numbers]
        cells = (self.work, figures[0], self.peer, figures[1], f"{theirs / ours:.2f}{spread}")
        return f"| {' | '.join(cells)} |"


def timed(work: Callable[[], object], repeats: int) -> list[float]:
    """The seconds of each repeat, after one to warm up."""
    seconds = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return seconds[1:]
