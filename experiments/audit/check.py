"""Auditing the update that a client would send, without a server."""

from pathlib import Path

from flrsp.captures.capture import Capture
from flrsp.clients.client import FlrspClient
from flrsp.clients.holdings import simulated
from flrsp.config.settings import Settings
from flrsp.errors import BadInputError
from flrsp.experiments.audit.auditor import Auditor, OnProgress
from flrsp.experiments.audit.findings import Audit
from flrsp.experiments.audit.options import AuditOptions
from flrsp.experiments.run.preparation import prepare
from flrsp.storage.run_folder import RunFolder


def check_update(
    settings: Settings,
    out: Path,
    options: AuditOptions,
    on_progress: OnProgress = lambda done, total, text: None,
) -> Audit:
    """Round 1 of each client that has images, made by the same code that answers a server."""
    if settings.on_sites:
        raise BadInputError("Set dataset to the folder of this site's own images.")
    prepared = prepare(settings, RunFolder(out))
    plan, sent = prepared.plan, prepared.first_broadcast()
    everyone = (simulated(plan, number) for number in range(settings.clients))
    clients = [FlrspClient(plan, own) for own in everyone if len(own.train)][: options.updates]
    auditor = Auditor(options, len(clients), 1, on_progress)
    auditor.examine_round(
        sent,
        (
            (Capture(sent, c.holdings.name, c.update(sent.weights, 1)[0]), c.truth())
            for c in clients
        ),
    )
    return auditor.finish(out)
