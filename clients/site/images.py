"""The images that a site trains on."""

from pathlib import Path

import numpy as np

from flrsp.clients.holdings import Holdings
from flrsp.config.job import Job
from flrsp.config.reading import Reading
from flrsp.config.site import Site
from flrsp.data.dataset import Dataset, load_at_site
from flrsp.data.decoding import Request
from flrsp.data.images import NeedsRangeError
from flrsp.errors import BadInputError, RefusalError

COUNTING_SIDE = 32
"""Large enough to tell pictures apart, and quick to decode."""


def holdings_at(site: Site, job: Job) -> Holdings:
    """From the site's own folder, never one that the server names, without repeated images.

    Under DP they are decoded at the model's size, so that no image affects another's resolution.
    """
    exact = job.training.dp_epsilon is not None
    request = Request(job.model.image_size, job.model.reading, exact, may_measure=False)
    try:
        dataset = load_at_site(_folder(site), site, job.classes, request)
    except NeedsRangeError as error:
        cause = "the job needs a pixel-range, so that all sites read their deep images alike"
        raise RefusalError(cause, str(error)) from error
    distinct = dataset.distinct(dataset.train)
    if len(distinct) and np.isin(distinct, dataset.about.blank).all():
        raise RefusalError("all of this site's images are blank; is the job's pixel-range right?")
    return Holdings(site.name, dataset, distinct)


def survey(site: Site, reading: Reading | None = None) -> Dataset:
    """The site's images before it knows of a job: enough to count them and to name their classes.

    Without a `reading`, the first page and band stand in for whichever a job will choose.
    """
    request = Request(COUNTING_SIDE, reading or Reading(page=1, bands=(1,)))
    return load_at_site(_folder(site), site, (), request)


def _folder(site: Site) -> Path:
    if not Path(site.data).is_dir():
        raise BadInputError(f"There is no folder {site.data}. Set data in site.toml.")
    return Path(site.data)
