"""How simulated clients share the machine's cores."""

from dataclasses import dataclass
from typing import Self

from flrsp.config.settings import Settings


@dataclass(frozen=True)
class Cores:
    workers: int
    threads: int
    """For each worker."""

    def __str__(self) -> str:
        return f"{self.workers}x{self.threads}"

    @classmethod
    def parse(cls, text: str) -> Self:
        workers, threads = text.split("x")
        return cls(int(workers), int(threads))

    def threads_for(self, client: int, settings: Settings) -> int:
        """Clients run in order, so the last few would leave workers idle. They take those cores.

        It depends on the client's number and not on timing, so results stay repeatable.
        """
        in_last_wave = settings.clients % self.workers if settings.fraction == 1 else 0
        if client < settings.clients - in_last_wave:
            return self.threads
        return self.threads * self.workers // in_last_wave
