"""What the ServerApp does with a prepared run."""

from functools import partial
from logging import INFO

from flwr.common import log
from flwr.serverapp import Grid

from flrsp.config.job import Job
from flrsp.errors import BadInputError
from flrsp.experiments.run.judging import Judge
from flrsp.experiments.run.preparation import Prepared
from flrsp.experiments.run.report import write_run_report
from flrsp.experiments.run.tensorboard import tensorboard_log
from flrsp.messages.signing import Signer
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
from flrsp.updates.device_sum import DeviceSum
from flrsp.updates.sum import Sum


def serve_run(
    grid: Grid,
    run: RunFolder,
    prepared: Prepared,
    server: ServerFolder | None = None,
    client_device: str | None = None,
) -> None:
    """`client_device` is that of simulated clients, if not the server's own."""
    settings, job = prepared.settings, prepared.job
    if settings.on_sites != bool(server):
        raise BadInputError(
            "dataset=sites needs `flrsp run --server FOLDER`, and nothing else does."
        )
    network = Network.for_job(job, prepared.model, pick_device(settings.device))
    if not server:  # a simulated client without the server's GPU must fail, not crawl
        job = job.model_copy(update={"device": client_device or network.device.type})
    signer = Signer.read(server.key, server.certificate) if server else None
    instructor = Instructor(job, signer, settings.round_timeout)
    mailbox = SiteMailbox if server else Mailbox
    roster = Roster(settings, mailbox(grid), instructor, server.nodes if server else None)
    with run.exclusive():
        judge = Judge(run, prepared, network)
        model = _global_model(run, job, network, roster)
        strategy = FlrspStrategy(settings, model, roster, instructor)
        with tensorboard_log(run, model.round + 1) as record:
            Federation(run, strategy, mailbox(grid), judge.score, record).train()
        if (weights := model.weights()) is not None:
            judge.keep_last(weights)
        write_run_report(run, prepared.notes)
    log(INFO, "Report: %s", run.report)


def _global_model(run: RunFolder, job: Job, network: Network, roster: Roster) -> GlobalModel:
    if not job.sealed:
        first = network.weights.cpu().numpy().copy()
        on_gpu = roster.settings.fast_gpu and network.weights.is_cuda
        new_sum = partial(DeviceSum, device=network.device) if on_gpu else Sum
        return PlainModel(job, network.layout, first, Checkpoint(run.checkpoint), new_sum)
    history = History(run.sealed)
    if not roster.settings.on_sites:
        replica = Replica(job, network.layout, Secret.read(run.secret))
        return SealedModel(
            job, network.layout, history, lambda: replica.secret.fingerprint, replica
        )
    if history.sums:
        roster.fingerprint = history.sums[-1].fingerprint
    return SealedModel(job, network.layout, history, roster.settle_fingerprint)
