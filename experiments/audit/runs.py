"""Auditing stored captures: those of a run, or those that a tap took from another app."""

from collections.abc import Iterator
from pathlib import Path

from flrsp.captures.capture import Broadcast, list_rounds, read_broadcast, read_capture
from flrsp.captures.truth import read_truth
from flrsp.errors import BadInputError
from flrsp.experiments.audit.auditor import Auditor, Case, OnProgress
from flrsp.experiments.audit.findings import Audit
from flrsp.experiments.audit.options import AuditOptions
from flrsp.experiments.audit.other_app import OtherApp
from flrsp.storage.run_folder import RunFolder


def audit_run(
    run: RunFolder,
    out: Path,
    options: AuditOptions,
    on_progress: OnProgress = lambda done, total, text: None,
    other: OtherApp | None = None,
) -> Audit:
    stored = list_rounds(run.captures if run.captures.is_dir() else run.path)
    rounds = {folder: files[: options.updates] for folder, files in stored.items() if files}
    if not rounds:
        raise BadInputError(
            f"{run.path} holds no captures. Train with capture-rounds, such as capture-rounds=1."
        )

    def cases(sent: Broadcast, files: list[Path]) -> Iterator[Case]:
        for file in files:
            capture = read_capture(file, sent)
            yield (
                (other.interpret(capture), other.truth)
                if other
                else (capture, read_truth(run.truth, capture))
            )

    auditor = Auditor(options, sum(map(len, rounds.values())), len(rounds), on_progress)
    for folder, files in rounds.items():  # refuse a damaged file before the long work starts
        for _ in cases(_broadcast(folder, other), files):
            pass
    for folder, files in rounds.items():
        sent = _broadcast(folder, other)
        auditor.examine_round(sent, cases(sent, files))
    return auditor.finish(out)


def _broadcast(folder: Path, other: OtherApp | None) -> Broadcast:
    stored = read_broadcast(folder)
    if isinstance(stored, Broadcast):
        if other:
            raise BadInputError("These captures describe their model. Leave out KEY=VALUE words.")
        return stored
    if not other:
        raise BadInputError(
            "These captures are from another app, so describe it, such as: model=my_app.task:Net "
            "image-size=32 mean=0.5,0.5,0.5 std=0.5,0.5,0.5 batch-size=32"
        )
    return other.describe(stored)
