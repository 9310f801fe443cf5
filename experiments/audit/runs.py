"""Auditing the captures in a run's folder."""

from pathlib import Path

from experiments.audit.auditor import Auditor, OnProgress
from experiments.audit.findings import Audit
from experiments.audit.options import AuditOptions
from flrsp.capture import list_rounds, read_broadcast, read_capture
from flrsp.errors import BadInputError
from flrsp.run_folder import RunFolder
from flrsp.truth import read_truth


def audit_run(
    run: RunFolder,
    out: Path,
    options: AuditOptions,
    on_progress: OnProgress = lambda done, total, text: None,
) -> Audit:
    stored = list_rounds(run.captures)
    rounds = {folder: files[: options.updates] for folder, files in stored.items() if files}
    if not rounds:
        raise BadInputError(
            f"{run.path} holds no captures. Train with capture-rounds, such as capture-rounds=1."
        )
    auditor = Auditor(options, sum(map(len, rounds.values())), len(rounds), on_progress)
    for folder, files in rounds.items():  # refuse a damaged file before the long work starts
        sent = read_broadcast(folder)
        for file in files:
            read_truth(run.truth, read_capture(file, sent))
    for folder, files in rounds.items():
        sent = read_broadcast(folder)
        captures = (read_capture(file, sent) for file in files)
        auditor.examine_round(sent, ((c, read_truth(run.truth, c)) for c in captures))
    return auditor.finish(out)
