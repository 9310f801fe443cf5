"""The images that a site trains on."""

from pathlib import Path

from flrsp.clients.holdings import Holdings
from flrsp.config.job import Job
from flrsp.config.site import Site
from flrsp.data.dataset import load_at_site
from flrsp.errors import BadInputError

COUNTING_SIDE = 32
"""Large enough to tell pictures apart, and quick to decode."""


def holdings_at(site: Site, job: Job) -> Holdings:
    """From the site's own folder, never one that the server names, without repeated images.

    Under DP they are decoded at the model's size, so that no image affects another's resolution.
    """
    exact = job.training.dp_epsilon is not None
    dataset = load_at_site(_folder(site), job.classes, job.model.image_size, exact)
    return Holdings(site.name, dataset, dataset.distinct(dataset.train))


def survey(site: Site) -> tuple[tuple[str, ...], int]:
    """The site's classes, and about how many distinct images it has to train on in any job."""
    dataset = load_at_site(_folder(site), (), COUNTING_SIDE, exact=False)
    return dataset.classes, len(dataset.distinct(dataset.train))


def _folder(site: Site) -> Path:
    if not Path(site.data).is_dir():
        raise BadInputError(f"There is no folder {site.data}. Set data in site.toml.")
    return Path(site.data)
