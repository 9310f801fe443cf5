"""What the ServerApp does with a prepared run."""

import math
from logging import INFO

import numpy as np
from flwr.common import log
from flwr.serverapp import Grid

from flrsp.config.job import Job
from flrsp.data.store import ImageStore
from flrsp.errors import BadInputError
from flrsp.experiments.run.preparation import Prepared
from flrsp.experiments.run.report import write_run_report
from flrsp.messages.signing import Signer
from flrsp.model.model_file import write_model
from flrsp.model.network import Network
from flrsp.sealing.history import History
from flrsp.sealing.replica import Replica
from flrsp.sealing.secret import Secret
from flrsp.storage.checkpoint import Checkpoint
from flrsp.storage.run_folder import RunFolder
from flrsp.storage.server_folder import ServerFolder
from flrsp.strategies.exchange import Mailbox, SiteMailbox
from flrsp.strategies.global_model import GlobalModel, PlainModel
from flrsp.strategies.instructions import Instructor
from flrsp.strategies.roster import Roster
from flrsp.strategies.rounds import Federation
from flrsp.strategies.sealed_model import SealedModel
from flrsp.strategies.strategy import FlrspStrategy
from flrsp.tensors import pick_device
from flrsp.updates.update import all_finite


def serve_run(
    grid: Grid, run: RunFolder, prepared: Prepared, server: ServerFolder | None = None
) -> None:
    settings, job = prepared.settings, prepared.job
    if settings.on_sites != bool(server):
        raise BadInputError(
            "dataset=sites needs `flrsp run --server FOLDER`, and nothing else does."
        )
    network = Network.for_job(job, prepared.model, pick_device(settings.device))
    if not server:  # a simulated client without the server's GPU must fail, not crawl
        job = job.model_copy(update={"device": network.device.type})
    signer = Signer.read(server.key, server.certificate) if server else None
    instructor = Instructor(job, signer, settings.round_timeout)
    mailbox = SiteMailbox if server else Mailbox
    roster = Roster(settings, mailbox(grid), instructor, server.nodes if server else None)
    test_images = ImageStore(prepared.dataset, network.device) if prepared.dataset else None

    def score(weights: np.ndarray) -> dict[str, float]:
        network.load(weights)
        if not all_finite(weights[: network.layout.shared_size]) or not network.gives_numbers():
            return {"loss": math.nan}
        return (
            network.evaluate(test_images.test_batches(job.model.image_size)) if test_images else {}
        )

    with run.exclusive():
        model = _global_model(run, job, network, roster, simulated=not server)
        strategy = FlrspStrategy(settings, model, roster, instructor)
        Federation(run, strategy, mailbox(grid), score).train()
        if (weights := model.weights()) is not None:
            network.load(weights)
            write_model(run.model, network.model, job.model, job.classes)
        write_run_report(run)
    log(INFO, "Report: %s", run.report)


def _global_model(
    run: RunFolder, job: Job, network: Network, roster: Roster, simulated: bool
) -> GlobalModel:
    if not job.sealed:
        first = network.weights.cpu().numpy().copy()
        return PlainModel(job, network.layout, first, Checkpoint(run.checkpoint))
    history = History(run.sealed)
    if simulated:
        replica = Replica(job, network.layout, Secret.read(run.secret))
        return SealedModel(
            job, network.layout, history, lambda: replica.secret.fingerprint, replica
        )
    if history.sums:
        roster.fingerprint = history.sums[-1].fingerprint
    return SealedModel(job, network.layout, history, roster.settle_fingerprint)
