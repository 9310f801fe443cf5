"""What every attack is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from flrsp.attacks.target import Target
from flrsp.attacks.work import Work


@dataclass(frozen=True)
class Cost:
    share: float = 1.0
    """The attack's claim on an update's budget, relative to the others that apply."""
    closed_form: bool = False
    """It searches for nothing and ends at once, so it runs first and is never skipped."""


CLOSED_FORM = Cost(0.1, closed_form=True)


@dataclass(frozen=True)
class Candidates:
    """Images that may have been in an update, in an order that does not tell which were."""

    images: Tensor
    """In [0, 1], of shape (count, *target.shape)."""
    labels: Tensor


class Attack:
    name: ClassVar[str]
    mask_aware: bool = True
    """Whether withheld values are taken for unknown. Otherwise they are taken for zeros."""

    def applies(self, target: Target) -> bool:
        """Whether the model and the update have what this attack needs."""
        return target.has_signal

    def cost(self, target: Target) -> Cost:
        return Cost()


class InversionAttack(Attack, ABC):
    @abstractmethod
    def reconstruct(self, target: Target, work: Work) -> Tensor:
        """Images in [0, 1] of shape (count, *target.shape). Loops follow `work.progress`."""


class MembershipAttack(Attack, ABC):
    @abstractmethod
    def score(self, target: Target, candidates: Candidates, work: Work) -> Tensor:
        """A number for each candidate: the higher, the likelier that it was in the update."""
