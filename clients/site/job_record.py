"""What a site remembers of a job: its owner's decision, and how far it has answered.

They share one file, so that a site that forgets its answers also forgets the approval.
"""

from typing import Any, Literal

from flrsp.config.document import Document
from flrsp.config.job import Job
from flrsp.storage.documents import read_document, write_document
from flrsp.storage.site_folder import SiteFolder

FILE = "record.json"


class JobRecord(Document):
    job: Job
    """As it was decided on."""
    decision: Literal["approved", "declined"]
    answered: int = 0
    """The last round for which an update was made."""
    scored: int = 0
    scores: dict[str, float | None] = {}  # noqa: RUF012
    """Of that round. JSON has no NaN, so None stands for it."""
    broken: str = ""
    """Why a sealed sum did not open. After that the site answers nothing in this job."""


def read_record(folder: SiteFolder, job: Job) -> JobRecord | None:
    file = folder.of_job("jobs", job) / FILE
    return read_document(file, JobRecord) if file.exists() else None


def all_records(folder: SiteFolder) -> list[JobRecord]:
    files = sorted(folder.path.glob(f"jobs/*/{FILE}"), key=lambda file: file.stat().st_mtime)
    return [read_document(file, JobRecord) for file in files]


def update_record(folder: SiteFolder, job: Job, **changes: Any) -> JobRecord:
    before = read_record(folder, job)
    record = JobRecord.model_validate((dict(before) if before else {}) | {"job": job} | changes)
    write_document(folder.make("jobs", job) / FILE, record)
    return record
