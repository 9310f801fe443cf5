"""Checking the weights that a sealed job starts from, which the server could have crafted."""

import numpy as np

from flrsp.config.job import Job
from flrsp.config.site import Site
from flrsp.errors import FlrspError, RefusalError
from flrsp.model.build import seeded_model
from flrsp.model.layout import Layout

TOLERANCE = 1e-5
"""Processors round random draws differently, by about a hundredth of this."""


def require_known_weights(site: Site, job: Job, layout: Layout, weights: np.ndarray) -> None:
    """A digest tells an owner nothing, so the site builds the same model and compares."""
    if job.start.digest in site.trusted_weights:
        return
    remedy = f"and its trusted-weights lacks {job.start.digest}"
    try:
        own = seeded_model(job.model, job.seed, site.plugins, job.start.source == "pretrained")
    except FlrspError as error:
        raise RefusalError(
            f"this site cannot get the first weights, {remedy}", str(error)
        ) from None
    expected = layout.flatten(own.state_dict()).numpy()
    if weights.shape != expected.shape or not np.allclose(weights, expected, 0, TOLERANCE):
        raise RefusalError(
            f"the first weights are not those that this site builds, {remedy}",
            "the server has changed them, or has another version of timm or PyTorch",
        )
