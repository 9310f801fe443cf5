"""Auditing the update that a client would send, without a server."""

from pathlib import Path

from flrsp.captures.capture import Capture
from flrsp.clients.node import Node
from flrsp.clients.simulated import SharedByClients, Simulated
from flrsp.config.settings import Settings
from flrsp.errors import BadInputError
from flrsp.experiments.audit.auditor import Auditor, Case, OnProgress
from flrsp.experiments.audit.options import AuditOptions
from flrsp.experiments.audit.verdict import Audit
from flrsp.experiments.run.preparation import prepare


def check_update(
    settings: Settings,
    out: Path,
    options: AuditOptions,
    on_progress: OnProgress = lambda done, total, text: None,
) -> Audit:
    """Round 1 of each client that has images, made by the same code that answers a server."""
    if settings.on_sites:
        raise BadInputError("Give --site, or set dataset to the folder of this site's own images.")
    prepared = prepare(settings)
    assert prepared.dataset is not None
    simulation, sent = (
        SharedByClients(prepared.settings, prepared.dataset),
        prepared.first_broadcast(),
    )
    numbers = [number for number, own in enumerate(simulation.shares) if len(own)]
    numbers = numbers[: options.updates]

    def case(number: int) -> Case:
        client = Node(Simulated(simulation, number)).client(prepared.job, settings.seed)
        return Capture(sent, str(number), client.update(sent.weights, 1)[0]), client.truth()

    auditor = Auditor(options, out, len(numbers), 1, on_progress)
    auditor.audit.classes = prepared.job.classes
    auditor.examine_round(sent, map(case, numbers))
    return auditor.finish()
