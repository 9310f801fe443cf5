"""Asking a site's owner whether to take part in a job."""

from typing import Literal

from flrsp.clients.site.images import holdings_at
from flrsp.clients.site.job_record import read_record, update_record
from flrsp.clients.site.ledger import after_rounds, budget_of
from flrsp.clients.site.policy import permit_images, permit_job
from flrsp.config.job import Job
from flrsp.config.site import Site
from flrsp.data.summary import short_form
from flrsp.errors import BadInputError
from flrsp.storage.documents import read_document
from flrsp.storage.site_folder import SiteFolder

STARTS = {
    "seed": "random weights, which this site rebuilds from the seed to check them",
    "pretrained": "timm's pretrained weights, which this site downloads to check them",
    "file": "weights of the server's own, which this site cannot check",
}


def waiting_job(folder: SiteFolder) -> Job:
    folder.site()
    if not folder.waiting.exists():
        raise BadInputError(
            "No job is waiting. One appears once this site has joined and the server has started "
            "a run."
        )
    return read_document(folder.waiting, Job)


def decide(folder: SiteFolder, job: Job, decision: Literal["approved", "declined"]) -> None:
    """On exactly this job, whatever the server has offered since it was shown."""
    update_record(folder, job, decision=decision)
    if decision == "approved" and folder.waiting.exists() and waiting_job(folder) == job:
        folder.waiting.unlink()


def check_policy(folder: SiteFolder, job: Job) -> str:
    """Raise what the site would refuse the job with, or else say what it would cost."""
    site, training, record = folder.site(), job.training, read_record(folder, job)
    permit_job(site, job)
    holdings = holdings_at(site, job)
    images = len(holdings.train)
    permit_images(site, training, images)
    cost = f"Each update comes from {training.images_in_update(images):,} of {images:,} images."
    if training.dp_epsilon:
        rounds = max(1, training.rounds - (record.answered if record else 0))
        total = after_rounds(site, training, images, rounds).epsilon
        cost += f" The DP ledger will stand at {total:.2f} of {budget_of(site):g}."
    return "\n".join([*short_form(holdings.dataset), cost])


def in_plain_words(site: Site, job: Job) -> dict[str, str]:
    """What will run, what will leave, who can read it, and what the server stores."""
    training, model = job.training, job.model
    arguments = f"({model.arguments})" if model.arguments else ""
    reading = model.reading.model_dump(exclude_none=True).items()
    settings = training.values() | {key.replace("_", "-"): value for key, value in reading}
    leaves = ["this site's name and number of images"]
    if not training.dp_epsilon:
        leaves.append("its training loss")
    if job.scores:
        leaves.append("its test accuracy, test loss and number of test images")
    if not job.sealed and not training.dp_epsilon:
        leaves.append("the resolution of its images")
    privacy = "None. Only the number of images hides each one."
    if training.dp_epsilon:
        privacy = (
            f"Epsilon {training.dp_epsilon:g} at delta {training.dp_delta:g} for the whole run."
        )
    return {
        "Job": f"{job.run}, for the site {site.name}",
        "Runs": f"{model.name}{arguments} at {model.image_size} px: {training.rounds} round(s) of "
        f"{training.algorithm} on {site.data}. Only the code installed here runs.",
        "Classes": ", ".join(map(repr, job.classes)),
        "Starts from": f"{STARTS[job.start.source]} (digest {job.start.digest})."
        if job.sealed
        else "any weights that the server chooses, in every round.",
        "Leaves": f"In each round, an update of the model with {training.mask_rate:.0%} withheld. "
        f"Readable by the server: {'; '.join(leaves)}.",
        "Readers": "Sealed: the server cannot read the update. Every holder of the secret gets the "
        f"model, from sums of at least {job.quorum} site(s), and could read this site's update "
        "with the server's help."
        if job.sealed
        else "NOT SEALED: the server reads each update, and keeps the model.",
        "Stored": f"The server says that it stores the uploads of round(s) {list(job.captured)}."
        if job.captured
        else "The server says that it stores no single upload.",
        "DP": privacy,
        "Settings": " ".join(f"{key}={value}" for key, value in settings.items()),
    }
