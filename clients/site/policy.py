"""What a site agrees to send. A refusal's own text goes to the server, and its detail does not."""

from flrsp.config.floors import FLOORS, floor_of, images_that_count
from flrsp.config.job import Job
from flrsp.config.privacy import epsilon, mechanism
from flrsp.config.site import Site
from flrsp.config.training import Training
from flrsp.errors import RefusalError
from flrsp.plugins import is_plugin, plugin_label


def permit_job(site: Site, job: Job) -> None:
    """The rules that read no image, and so can be answered before the owner has approved."""
    training = job.training
    if not job.sealed and not site.allow_unsealed:
        raise RefusalError("the job is not sealed, and this site has no allow-unsealed = true")
    if job.sealed and (training.top_k or training.bits):
        raise RefusalError("a sealed job cannot have top-k or bits")
    if training.mask_rate < site.min_mask_rate:
        raise RefusalError(
            f"mask-rate={training.mask_rate:g} is below this site's min-mask-rate of "
            f"{site.min_mask_rate:g}"
        )
    if site.dp_budget and not training.dp_epsilon:
        raise RefusalError("this site has a dp-budget, so it takes only runs with dp-epsilon")
    if training.dp_epsilon and job.scores:
        raise RefusalError("under DP a site reports no scores, since they would carry no noise")
    listed = set(map(plugin_label, site.plugins))
    for label in (*filter(is_plugin, [job.model.name]), *training.defence):
        if label not in listed:
            raise RefusalError(
                f"the job names the code {label}, which is not in this site's plugins"
            )
    from_a_file = job.sealed and job.start.source == "file"
    if from_a_file and job.start.digest not in site.trusted_weights:
        raise RefusalError(
            "the job starts from the server's own weights, and this site's trusted-weights lacks "
            + job.start.digest
        )


def permit_images(site: Site, training: Training, images: int) -> None:
    """Refuse an update that would come from too few of a site's `images`, unless it has DP."""
    if not images:
        raise RefusalError("this site has no images to train on")
    if counts_as_dp(site, training, images):
        return
    used, floor = images_that_count(training, images), site.min_images or floor_of(training)
    if used < floor:
        raise RefusalError(
            f"without DP of epsilon {site.max_dp_epsilon:g} or less, an update needs {floor:,} "
            "distinct images under this site's min-images",
            f"this one would come from {used:,}",
        )
    if training.algorithm == "fedsgd" and 2 * used > images:
        raise RefusalError(  # or the server would know which images are in it
            "a FedSGD batch may hold at most half of this site's images",
            f"it has {images:,}",
        )


def counts_as_dp(site: Site, training: Training, images: int) -> bool:
    if not training.dp_epsilon:
        return False
    whole_run = mechanism(training, images).spending(training.rounds)
    return epsilon([whole_run], site.dp_delta) <= site.max_dp_epsilon


def floor_advice(site: Site, images: int) -> str:
    """Which jobs a site with so many images can take, before it knows of any."""
    has = f"This site has about {images:,} distinct images to train on"
    floor = site.min_images or FLOORS["fedavg"]
    if images < floor:
        return f"{has}, below its min-images of {floor:,}. It will take only jobs with DP."
    return f"{has}."
