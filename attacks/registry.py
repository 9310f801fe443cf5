"""Every attack that an audit can run. A new attack is one file and one line here."""

from collections.abc import Sequence

from flrsp.attacks.base import Attack, InversionAttack, MembershipAttack
from flrsp.attacks.inversion.april.exact import April
from flrsp.attacks.inversion.april.published import PublishedApril
from flrsp.attacks.inversion.front.attack import Front
from flrsp.attacks.inversion.matching import GradientMatching
from flrsp.attacks.inversion.peel.attack import Peel
from flrsp.attacks.inversion.span.attack import Span
from flrsp.attacks.membership.inner_product import InnerProduct
from flrsp.attacks.membership.loss_change import LossChange
from flrsp.attacks.membership.whitened import Whitened
from flrsp.errors import BadInputError, nearest
from flrsp.plugins import is_plugin, load_plugin

ATTACKS: tuple[Attack, ...] = (
    PublishedApril(),
    *(April(mask_aware) for mask_aware in (False, True)),
    *(Span(mask_aware) for mask_aware in (False, True)),
    Peel(),
    Front(),
    *(GradientMatching(mask_aware) for mask_aware in (False, True)),
    Whitened(),
)
ON_REQUEST: tuple[Attack, ...] = (InnerProduct(), LossChange())
"""These run only when they are named."""


def choose_attacks(typed: Sequence[str]) -> list[Attack]:
    """The attacks that the user named, built in or their own; or else the usual ones."""
    if not typed:
        return list(ATTACKS)
    known = ATTACKS + ON_REQUEST
    names = {attack.name for attack in known}
    chosen = [attack for attack in known if attack.name in typed]
    for name in dict.fromkeys(typed):
        if is_plugin(name):
            chosen.append(_own_attack(name, names))
            names.add(chosen[-1].name)
        elif name not in names:
            raise BadInputError(f"There is no attack '{name}'. {nearest(name, names)}")
    return chosen


def _own_attack(reference: str, taken: set[str]) -> Attack:
    make = load_plugin("attack", reference)
    try:
        attack = make()
    except Exception as error:  # the user's code can raise anything
        raise BadInputError(f"attack={reference} cannot be made: {error!r}") from error
    if not isinstance(attack, InversionAttack | MembershipAttack):
        raise BadInputError(f"attack={reference} is no InversionAttack or MembershipAttack.")
    if getattr(attack, "name", "") in {"", *taken}:
        raise BadInputError(f"attack={reference} needs a `name` that no other attack has.")
    return attack
