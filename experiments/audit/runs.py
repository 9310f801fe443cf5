"""Auditing stored captures: those of a run, or those that a tap took from another app."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from flrsp.captures.capture import Broadcast
from flrsp.captures.files import list_rounds, read_broadcast, read_capture
from flrsp.captures.truth import read_truth
from flrsp.errors import BadInputError
from flrsp.experiments.audit.auditor import Auditor, Case, OnProgress
from flrsp.experiments.audit.findings import Audit
from flrsp.experiments.audit.options import AuditOptions
from flrsp.experiments.audit.other_app import OtherApp
from flrsp.model.build import build
from flrsp.plugins import is_plugin, plugin_label
from flrsp.storage.run_folder import RunFolder


def audit_run(
    run: RunFolder,
    out: Path,
    options: AuditOptions,
    on_progress: OnProgress = lambda done, total, text: None,
    typed: Mapping[str, Any] | None = None,
) -> Audit:
    """`typed` is what the auditor says of the model, or of another app."""
    stored = list_rounds(run.captures if run.captures.is_dir() else run.path)
    rounds = {folder: files[: options.updates] for folder, files in stored.items() if files}
    if not rounds:
        raise BadInputError(
            f"{run.path} holds no captures. Train with capture-rounds, such as capture-rounds=1."
        )
    source = _Source(run, typed or {})
    auditor = Auditor(options, sum(map(len, rounds.values())), len(rounds), on_progress)
    for folder, files in rounds.items():  # refuse a damaged file before the long work starts
        for _ in source.cases(source.broadcast(folder), files):
            pass
    for folder, files in rounds.items():
        sent = source.broadcast(folder)
        auditor.examine_round(sent, source.cases(sent, files))
    return auditor.finish(out)


class _Source:
    def __init__(self, run: RunFolder, typed: Mapping[str, Any]):
        self.run, self.typed = run, typed
        self.other: OtherApp | None = None

    def broadcast(self, folder: Path) -> Broadcast:
        stored = read_broadcast(folder)
        if isinstance(stored, Broadcast):
            return self._with_own_model(stored)
        if not self.typed:
            raise BadInputError(
                "These captures are from another app, so describe it, such as: "
                "model=my_app.task:Net image-size=32 mean=0.5,0.5,0.5 std=0.5,0.5,0.5 batch-size=32"
            )
        self.other = self.other or OtherApp.parse(self.typed)
        return self.other.describe(stored)

    def _with_own_model(self, sent: Broadcast) -> Broadcast:
        """A capture may come from anyone, so a plug-in is imported only if the auditor names it."""
        if sent.sealed:
            return sent
        if not is_plugin(sent.model.name):
            if self.typed:
                raise BadInputError("These captures describe their model. Leave out KEY=VALUE.")
            return sent
        reference = str(self.typed.get("model", ""))
        if set(self.typed) != {"model"} or plugin_label(reference) != sent.model.name:
            module, _, name = sent.model.name.rpartition(":")
            raise BadInputError(
                "These captures are of a model that is not timm's, and an audit imports only the "
                f"code that you name. Add just this, with its path: model={module}.py:{name}"
            )
        return replace(sent, factory=partial(build, sent.model, [reference]))

    def cases(self, sent: Broadcast, files: list[Path]) -> Iterator[Case]:
        for file in files:
            capture = read_capture(file, sent)
            if self.other:
                yield self.other.interpret(capture), self.other.truth
            else:
                yield capture, read_truth(self.run.truth, capture)
