"""Every attack that an audit tries. A new attack is one file and one line here."""

from flrsp.attacks.april import April
from flrsp.attacks.april_published import PublishedApril
from flrsp.attacks.base import Attack
from flrsp.attacks.matching import GradientMatching
from flrsp.attacks.span import Span

ATTACKS: tuple[Attack, ...] = (
    PublishedApril(),
    *(April(mask_aware) for mask_aware in (False, True)),
    *(Span(mask_aware) for mask_aware in (False, True)),
    *(GradientMatching(mask_aware) for mask_aware in (False, True)),
)
