"""The role of a real site, which holds its own folder and follows its own policy."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from flwr.app import Context

from flrsp.clients.client import FlrspClient
from flrsp.clients.holdings import Holdings
from flrsp.clients.node import Node
from flrsp.clients.policy import permit_evaluation, permit_update
from flrsp.clients.workbench import Workbench
from flrsp.config.job import Job
from flrsp.config.settings import Settings
from flrsp.config.site import Site
from flrsp.data.dataset import load
from flrsp.errors import BadInputError
from flrsp.updates.update import Update


@dataclass(frozen=True)
class AtSite:
    site: Site

    def holdings(self, job: Job) -> Holdings:
        return _holdings(self.site, job)

    def workbench(self, job: Job) -> Workbench:
        return Workbench(job, self.holdings(job).dataset, job.device, ())

    def seed(self, job: Job) -> int:
        return job.seed

    def before_training(self, job: Job) -> None:
        permit_update(self.site, job.training, len(self.holdings(job).train))

    def after_training(self, client: FlrspClient, server_round: int, update: Update) -> None:
        """A real site records no ground truth."""

    def before_scoring(self, job: Job) -> None:
        permit_evaluation(self.site, job.training)

    def explain(self, error: Exception) -> str:
        """An error's text may name private files."""
        return "it failed; the site's log says why"


@cache
def _holdings(site: Site, job: Job) -> Holdings:
    """The site's own folder, never one that the server names, without repeated images."""
    if not Path(site.data).is_absolute():
        raise BadInputError(f"data={site.data} must be an absolute path in a node config.")
    own = Settings.parse({"dataset": site.data, "classes": job.classes, "seed": job.seed})
    dataset = load(own, job.model.image_size)
    return Holdings(site.name, dataset, dataset.distinct(dataset.train))


def site_node(context: Context) -> Node:
    return Node(AtSite(Site.parse(context.node_config)))
