"""What the ServerApp does with a prepared run."""

from logging import INFO

from flwr.common import log
from flwr.serverapp import Grid

from flrsp.data.store import ImageStore
from flrsp.experiments.run.preparation import Prepared
from flrsp.experiments.run.report import write_run_report
from flrsp.model.network import Network
from flrsp.storage.run_folder import RunFolder
from flrsp.strategies.rounds import Federation
from flrsp.tensors import pick_device


def serve_run(grid: Grid, run: RunFolder, prepared: Prepared) -> None:
    settings, job = prepared.settings, prepared.job
    network = Network.for_job(job, prepared.model, pick_device(settings.device))
    if not settings.on_sites:  # a client without the server's GPU must fail, not crawl
        job = job.model_copy(update={"device": network.device.type})
    test_images = ImageStore(prepared.dataset, network.device) if prepared.dataset else None
    with run.exclusive():
        Federation(grid, run, settings, job, network, test_images).train()
        write_run_report(run)
    log(INFO, "Report: %s", run.report)
