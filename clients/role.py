"""All that differs between a simulated client and a real site."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from flwr.app import RecordDict

from flrsp.clients.client import FlrspClient
from flrsp.clients.holdings import Holdings
from flrsp.clients.workbench import Workbench
from flrsp.config.job import Job
from flrsp.errors import FlrspError
from flrsp.messages.instruction import Instruction
from flrsp.messages.introduction import Introduction
from flrsp.sealing.parcel import BASE
from flrsp.sealing.replica import Replica
from flrsp.sealing.seal import Unsealed

Scores = dict[str, float]
Make = Callable[[int], tuple[Unsealed, FlrspClient]]
"""Trains, with draws from the given seed."""


class Role(ABC):
    @abstractmethod
    def read(self, content: RecordDict, node: int) -> Instruction:
        """Raise a `RefusalError` if the message is not one to act on."""

    @abstractmethod
    def introduce(self, instruction: Instruction) -> Introduction: ...

    @abstractmethod
    def holdings(self, job: Job) -> Holdings: ...

    @abstractmethod
    def workbench(self, job: Job) -> Workbench: ...

    @abstractmethod
    def replica(self, job: Job) -> Replica: ...

    def weights(self, instruction: Instruction) -> np.ndarray:
        """The global weights that the instruction is about."""
        if instruction.job.sealed:
            return self.replica(instruction.job).catch_up(instruction.parcel)
        return instruction.arrays[BASE]

    @abstractmethod
    def update(self, instruction: Instruction, weights: np.ndarray, make: Make) -> Unsealed: ...

    def scores(
        self, instruction: Instruction, weights: np.ndarray, score: Callable[[], Scores]
    ) -> Scores:
        """Those that the server is told."""
        return score()

    def explain(self, error: Exception) -> str:
        """What the server may know of a failure that is no refusal."""
        return str(error) if isinstance(error, FlrspError) else repr(error)

    def sending(self, instruction: Instruction | None, answer: RecordDict | str) -> None:  # noqa: B027
        """Called before a reply, or the text of a refusal, leaves."""
