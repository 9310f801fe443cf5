"""Whether a site acts on a message at all."""

from flwr.app import RecordDict

from flrsp.clients.site.approval import decide
from flrsp.clients.site.job_record import JobRecord, read_record
from flrsp.clients.site.policy import permit_job
from flrsp.config.job import Job
from flrsp.errors import BadInputError, RefusalError, SealError
from flrsp.messages.instruction import Instruction, payload_digest
from flrsp.messages.signing import verify
from flrsp.storage.documents import write_document
from flrsp.storage.site_folder import SiteFolder


class WaitingError(RefusalError):
    """The site's owner has something to do first."""


def signed_instruction(folder: SiteFolder, content: RecordDict, node: int) -> Instruction:
    """Nothing is parsed before the signature has been checked."""
    verify(content.config_records.get("config", {}), folder.authority)
    try:
        instruction = Instruction.read(content)
    except BadInputError as error:
        raise RefusalError(f"{error} Do the server and the site run the same FLRSP?") from None
    order = instruction.order
    if order.node != node or order.payload != payload_digest(instruction.arrays):
        raise RefusalError("the server signed this instruction for another site or other weights")
    if not 1 <= order.round <= instruction.job.training.rounds:
        raise RefusalError(f"the job has no round {order.round}")
    return instruction


def approved_record(folder: SiteFolder, job: Job) -> JobRecord:
    """It reads no image, so a job that is not approved learns nothing of them."""
    site, record = folder.site(), read_record(folder, job)
    permit_job(site, job)
    if record and record.broken:
        raise SealError(record.broken)
    if record and record.job == job and record.decision == "declined":
        raise RefusalError("its owner has declined the job, or its policy forbids it")
    if not record or record.job != job:
        if site.approval == "manual":
            write_document(folder.waiting, job)
            raise WaitingError("its owner has yet to run `flrsp approve`")
        decide(folder, job, "approved")
        return approved_record(folder, job)
    if job.sealed and not folder.secret.exists():
        raise WaitingError("it has no secret.key yet")
    return record
