"""What a site agrees to send."""

from pathlib import Path

from filelock import FileLock

from flrsp.clients.reply import RefusalError
from flrsp.config.document import Document
from flrsp.config.privacy import Spending, epsilon, mechanism
from flrsp.config.site import Site
from flrsp.config.training import Training
from flrsp.errors import BadInputError
from flrsp.storage.documents import read_document, write_document
from flrsp.storage.files import writing


class Ledger(Document):
    epsilon: float
    history: list[Spending]


def permit_update(site: Site, settings: Training, images: int) -> None:
    """Refuse a round that the policy forbids, or charge it to the DP budget before it runs."""
    if settings.mask_rate < site.min_mask_rate:
        raise RefusalError(
            f"mask-rate={settings.mask_rate:g} is below this site's min-mask-rate of "
            f"{site.min_mask_rate:g}"
        )
    noise = mechanism(settings, images) if settings.dp_epsilon else None
    used = settings.images_in_update(images)
    if used < site.min_images:
        spent = epsilon([noise.spending(settings.rounds)], site.dp_delta) if noise else None
        if spent is None or spent > site.max_dp_epsilon:
            raise RefusalError(
                f"the update would come from {used} distinct image(s); without DP of epsilon "
                f"{site.max_dp_epsilon:g} or less, this site's min-images is {site.min_images}"
            )
    if site.dp_budget:
        if not noise:
            raise RefusalError("this site has a dp-budget, so it takes only runs with dp-epsilon")
        _charge(site, site.dp_budget, noise.spending(1))


def permit_evaluation(site: Site, settings: Training) -> None:
    if settings.dp_epsilon or site.dp_budget:
        raise RefusalError("under DP a site reports no scores, since they would carry no noise")


def _charge(site: Site, budget: float, spending: Spending) -> None:
    if not site.ledger or not Path(site.ledger).is_absolute():
        raise BadInputError("dp-budget needs ledger, the absolute path of a file for the spending.")
    ledger = Path(site.ledger)
    with writing(ledger), FileLock(f"{ledger}.lock"):
        history = _read(ledger)
        if history and history[-1][:2] == spending[:2]:
            spending = (*spending[:2], history.pop()[2] + spending[2])
        history.append(spending)
        if (total := epsilon(history, site.dp_delta)) > budget:
            raise RefusalError(
                f"this round would bring the epsilon spent to {total:.2f}, over this site's "
                f"dp-budget of {budget:g}"
            )
        write_document(ledger, Ledger(epsilon=total, history=history), indent=None)


def _read(ledger: Path) -> list[Spending]:
    """A damaged ledger stops the site. It never counts as an empty one."""
    return read_document(ledger, Ledger).history if ledger.exists() else []
