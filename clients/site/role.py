"""The role of a real site, which holds its own images and follows its own policy."""

import math
from collections.abc import Callable

import numpy as np
from flwr.app import RecordDict

from flrsp.clients.holdings import Holdings
from flrsp.clients.role import Make, Role, Scores
from flrsp.clients.site import last_update, results
from flrsp.clients.site.admission import WaitingError, approved_record, signed_instruction
from flrsp.clients.site.first_weights import require_known_weights
from flrsp.clients.site.images import holdings_at
from flrsp.clients.site.job_record import update_record
from flrsp.clients.site.ledger import after_rounds, charge_round
from flrsp.clients.site.policy import permit_images
from flrsp.clients.site.receipts import Receipts
from flrsp.clients.workbench import Workbench
from flrsp.config.job import Job
from flrsp.errors import RefusalError, SealError, printable, shell_command
from flrsp.messages.instruction import Instruction
from flrsp.messages.introduction import Introduction
from flrsp.sealing.parcel import BASE
from flrsp.sealing.replica import Replica
from flrsp.sealing.seal import Unsealed
from flrsp.sealing.secret import Secret
from flrsp.seeds import fresh_seed
from flrsp.storage.site_folder import SiteFolder
from flrsp.storage.tensor_files import digest


class AtSite(Role):
    """It keeps one job's images, model and weights in memory. `site.toml` is read for every
    message, so a stricter policy holds at once."""

    def __init__(self, folder: SiteFolder, say: Callable[[str], None] = lambda text: None):
        self.folder, self.say, self._receipts = folder, say, Receipts(folder.receipts)
        self._job: Job | None = None
        self._holdings: Holdings | None = None
        self._bench: Workbench | None = None
        self._replica: Replica | None = None

    def _turn_to(self, job: Job) -> None:
        if job != self._job:
            self._job, self._holdings, self._bench, self._replica = job, None, None, None

    def holdings(self, job: Job) -> Holdings:
        self._turn_to(job)
        self._holdings = self._holdings or holdings_at(self.folder.site(), job)
        return self._holdings

    def workbench(self, job: Job) -> Workbench:
        site, dataset = self.folder.site(), self.holdings(job).dataset
        self._bench = self._bench or Workbench(job, dataset, site.device, site.plugins)
        return self._bench

    def replica(self, job: Job) -> Replica:
        layout, secret = self.workbench(job).network.layout, Secret.read(self.folder.secret)
        if not self._replica or self._replica.secret != secret:
            self._replica = Replica(job, layout, secret)
        return self._replica

    def read(self, content: RecordDict, node: int) -> Instruction:
        return signed_instruction(self.folder, content, node)

    def introduce(self, instruction: Instruction) -> Introduction:
        job, name = instruction.job, self.folder.site().name
        try:
            answered = approved_record(self.folder, job).answered
        except WaitingError as error:
            return Introduction(name=name, waiting=str(error))
        self._permit(job, max(answered + 1, instruction.order.round))
        holdings = self.holdings(job)
        self.workbench(job)  # now, so that it is no part of the first round's time
        tells_side = not job.sealed and not job.training.dp_epsilon
        return Introduction(
            name=name,
            examples=len(holdings.train),
            side=holdings.dataset.side if tells_side else 0,
            fingerprint=self.replica(job).secret.fingerprint if job.sealed else "",
        )

    def _permit(self, job: Job, next_round: int) -> None:
        """A DP job is refused as a whole, so that no budget goes on a run that cannot end."""
        site, training, images = self.folder.site(), job.training, len(self.holdings(job).train)
        permit_images(site, training, images)
        if training.dp_epsilon and next_round <= training.rounds:
            after_rounds(site, training, images, training.rounds - next_round + 1)

    def weights(self, instruction: Instruction) -> np.ndarray:
        job, order, contents = instruction.job, instruction.order, instruction.parcel.contents
        approved_record(self.folder, job)
        if not job.sealed:
            return super().weights(instruction)
        newest = order.round - 1 if order.kind == "train" else order.round
        may_have_lost_rounds = job.training.dp_epsilon is not None
        if contents.round > newest or (contents.round < newest and not may_have_lost_rounds):
            raise RefusalError(f"round {order.round} cannot use round {contents.round}'s weights")
        if contents.base and contents.base.kind == "plain":
            layout = self.workbench(job).network.layout
            require_known_weights(self.folder.site(), job, layout, instruction.arrays[BASE])
        try:
            return super().weights(instruction)
        except SealError as error:
            update_record(self.folder, job, broken=error.cause)
            raise

    def update(self, instruction: Instruction, weights: np.ndarray, make: Make) -> Unsealed:
        """Each round is answered once, from draws that the server cannot know."""
        job, server_round, trained_on = instruction.job, instruction.order.round, digest(weights)
        site, folder = self.folder.site(), self.folder.of_job("jobs", job)
        if server_round <= approved_record(self.folder, job).answered:
            if again := last_update.kept_update(folder, server_round, trained_on):
                return again
            raise RefusalError(f"it has answered round {server_round}, or a later one, already")
        self._permit(job, server_round)
        made, client = make(fresh_seed())
        if job.training.dp_epsilon:
            charge_round(site, job.training, len(client.holdings.train))
        if server_round in site.keep_rounds:
            results.keep_for_audit(self.folder, job, weights, made, client)
        last_update.keep_update(folder, made, trained_on)
        update_record(self.folder, job, answered=server_round)
        return made

    def scores(
        self, instruction: Instruction, weights: np.ndarray, score: Callable[[], Scores]
    ) -> Scores:
        """Each round is scored once, or the server could probe the test images."""
        job, server_round = instruction.job, instruction.order.round
        record = approved_record(self.folder, job)
        if server_round < record.scored:
            raise RefusalError(f"it has scored a later round than {server_round} already")
        if server_round > record.scored:
            own = {key: value if math.isfinite(value) else None for key, value in score().items()}
            results.keep_scores(self.folder, job, server_round, own, self.say)
            if server_round == job.training.rounds:
                results.keep_model(self.folder, job, self.workbench(job), weights, self.say)
                last_update.forget_update(self.folder.of_job("jobs", job))
            record = update_record(self.folder, job, scored=server_round, scores=own)
        told = record.scores if job.scores else {}
        return {key: math.nan if value is None else value for key, value in told.items()}

    def explain(self, error: Exception) -> str:
        """An error's text may name private files."""
        return "it failed; the site's log says why"

    def sending(self, instruction: Instruction | None, answer: RecordDict | str) -> None:
        receipt = self._receipts.record(instruction, answer)
        if receipt and receipt.what == "update":
            form = "sealed" if receipt.sealed else "NOT sealed"
            self.say(f"Round {receipt.round}: sent {receipt.bytes / 1e6:.1f} MB, {form}.")
        elif receipt and receipt.what == "introduction" and self.folder.waiting.exists():
            approve = shell_command("flrsp", "approve", self.folder.path)
            self.say(printable(f"A job is waiting. To see it: {approve}"))
