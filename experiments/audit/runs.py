"""Auditing stored captures: those of a run, or those that a tap took from another app."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from flrsp.captures.capture import Broadcast
from flrsp.captures.files import incomplete_rounds, list_rounds, read_broadcast, read_capture
from flrsp.captures.truth import Truth, read_truth
from flrsp.errors import BadInputError
from flrsp.experiments.audit import pools
from flrsp.experiments.audit.auditor import Auditor, Case, OnProgress
from flrsp.experiments.audit.findings import Finding
from flrsp.experiments.audit.options import AuditOptions
from flrsp.experiments.audit.other_app import DescribedRound, OtherApp
from flrsp.experiments.audit.verdict import Audit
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
    """`typed` is what the auditor says of the model, the originals, or another app."""
    root = run.captures if run.captures.is_dir() else run.path
    stored = list_rounds(root)
    rounds = {folder: files[: options.updates] for folder, files in stored.items() if files}
    if not rounds:
        raise BadInputError(
            f"{run.path} holds no captures. Train with capture-rounds, such as capture-rounds=1."
        )
    source = _Source(run, typed or {})
    for folder, files in rounds.items():  # refuse a damaged file before the long work starts
        for _ in source.cases(source.broadcast(folder), files):
            pass
    auditor = Auditor(options, out, sum(map(len, rounds.values())), len(rounds), on_progress)
    auditor.audit.classes = source.classes
    for folder, files in rounds.items():
        sent = source.broadcast(folder)
        auditor.examine_round(sent, source.cases(sent, files))
    for number in incomplete_rounds(root):
        problem = "the round's capture is incomplete"
        auditor.audit.findings.append(Finding(number, "unknown", 0, 0, problem=problem))
    return auditor.finish()


class _Source:
    def __init__(self, run: RunFolder, typed: Mapping[str, Any]):
        self.run, self.typed = run, typed
        self.classes = run.facts().classes if run.facts_file.exists() else ()
        self.other: DescribedRound | None = None
        self.given: Truth | None = None

    def broadcast(self, folder: Path) -> Broadcast:
        stored = read_broadcast(folder)
        if isinstance(stored, Broadcast):
            sent = self._with_own_model(stored)
        elif self.typed:
            self.other = OtherApp.parse(self.typed).describe(stored)
            sent = self.other.sent
        else:
            raise BadInputError(
                "These captures are from another app, so describe it, such as: "
                "model=my_app.task:Net image-size=32 mean=0.5,0.5,0.5 std=0.5,0.5,0.5 batch-size=32"
            )
        folders = self.typed.get("originals"), self.typed.get("strangers")
        self.given = self.given or pools.read_pools(*folders, sent, self.classes)
        return sent

    def _with_own_model(self, sent: Broadcast) -> Broadcast:
        """A capture may come from anyone, so a plug-in is imported only if the auditor names it."""
        needs_code = is_plugin(sent.model.name)
        if extra := sorted(set(self.typed) - {*pools.KEYS, *(["model"] if needs_code else [])}):
            raise BadInputError(f"These captures describe their model. Leave out {extra[0]}.")
        if sent.sealed or not needs_code:
            return sent
        reference = str(self.typed.get("model", ""))
        if plugin_label(reference) != sent.model.name:
            module, _, name = sent.model.name.rpartition(":")
            raise BadInputError(
                "These captures are of a model that is not timm's, and an audit imports only the "
                f"code that you name. Add this, with its path: model={module}.py:{name}"
            )
        return replace(sent, factory=partial(build, sent.model, [reference]))

    def cases(self, sent: Broadcast, files: list[Path]) -> Iterator[Case]:
        for file in files:
            if self.other:
                yield self.other.capture(file), self.given
            else:
                capture = read_capture(file, sent)
                yield capture, self.given or read_truth(self.run.truth, capture)
