"""Every attack that an audit tries. A new attack is one file and one line here."""

from attacks.april import April
from attacks.april_published import PublishedApril
from attacks.base import Attack
from attacks.matching import GradientMatching
from attacks.span import Span

ATTACKS: tuple[Attack, ...] = (
    PublishedApril(),
    *(April(mask_aware) for mask_aware in (False, True)),
    *(Span(mask_aware) for mask_aware in (False, True)),
    *(GradientMatching(mask_aware) for mask_aware in (False, True)),
)
