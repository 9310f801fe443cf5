"""A site's record of all that DP runs have spent."""

from pathlib import Path

from flrsp.clients.site.policy import counts_as_dp
from flrsp.config.document import Document
from flrsp.config.privacy import Spending, epsilon, mechanism
from flrsp.config.site import Site
from flrsp.config.training import Training
from flrsp.errors import RefusalError
from flrsp.storage.documents import read_document, write_document
from flrsp.storage.files import lock_file


class Ledger(Document):
    epsilon: float
    history: list[Spending]


def read_ledger(site: Site) -> Ledger:
    """A damaged ledger stops the site. It never counts as an empty one."""
    file = Path(site.ledger)
    return read_document(file, Ledger) if file.exists() else Ledger(epsilon=0, history=[])


def budget_of(site: Site) -> float:
    return site.dp_budget or site.max_dp_epsilon


def after_rounds(site: Site, training: Training, images: int, rounds: int) -> Ledger:
    """The ledger as it would be after so many more rounds, unless that is over the budget."""
    history = list(read_ledger(site).history)
    noise, rate, steps = mechanism(training, images).spending(rounds)
    if history and history[-1][:2] == (noise, rate):
        steps += history.pop()[2]
    history.append((noise, rate, steps))
    total = epsilon(history, site.dp_delta)
    # A run with too large an epsilon passed the floor as one without DP. It is only recorded.
    if total > budget_of(site) and (site.dp_budget or counts_as_dp(site, training, images)):
        raise RefusalError(
            f"the job would take this site past its DP budget of {budget_of(site):g}",
            f"all runs together would have spent epsilon {total:.2f}",
        )
    return Ledger(epsilon=total, history=history)


def charge_round(site: Site, training: Training, images: int) -> None:
    with lock_file(Path(site.ledger)):  # several federations may share one ledger
        write_document(Path(site.ledger), after_rounds(site, training, images, 1), indent=None)
