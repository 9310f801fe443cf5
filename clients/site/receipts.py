"""A site's record of everything that left it. A line is on disk before its reply leaves."""

import hashlib
import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from flwr.app import RecordDict

from flrsp.config.document import Document
from flrsp.messages import sealed_reply
from flrsp.messages.instruction import Instruction
from flrsp.storage.files import append_line

WHAT = {"query": "introduction", "train": "update", "evaluate": "scores"}


class Receipt(Document):
    time: str
    job: str | None
    round: int | None
    what: str
    sealed: bool
    bytes: int
    sha256: str
    """Of the arrays in order or, where there are none, of `readable` as JSON."""
    readable: dict[str, Any]
    """All that left beside the arrays."""


class Receipts:
    def __init__(self, file: Path):
        self.file = file
        self._last: tuple[str | None, str] | None = None

    def record(self, instruction: Instruction | None, answer: RecordDict | str) -> Receipt | None:
        """A waiting server asks again and again. The same introduction is recorded once."""
        receipt = _receipt(instruction, answer)
        is_introduction = instruction is not None and instruction.order.kind == "query"
        if is_introduction and (receipt.job, receipt.sha256) == self._last:
            return None
        append_line(self.file, receipt.to_json())
        self._last = receipt.job, receipt.sha256
        return receipt


def _receipt(instruction: Instruction | None, answer: RecordDict | str) -> Receipt:
    readable: dict[str, Any] = {}
    parts = []
    if isinstance(answer, str):
        readable["reason"] = answer
    else:
        for config in answer.config_records.values():
            readable.update(config)
        for metrics in answer.metric_records.values():
            readable.update(metrics)
        parts = [
            array.data for arrays in answer.array_records.values() for array in arrays.values()
        ]
    hasher, parts = hashlib.sha256(), parts or [json.dumps(readable).encode()]
    for part in parts:
        hasher.update(part)
    is_refusal = isinstance(answer, str) or instruction is None
    return Receipt(
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        job=instruction.job.run if instruction else None,
        round=instruction.order.round if instruction else None,
        what="refusal" if is_refusal or not instruction else WHAT[instruction.order.kind],
        sealed=not isinstance(answer, str) and sealed_reply.RECORD in answer,
        bytes=sum(map(len, parts)),
        sha256=hasher.hexdigest(),
        readable=readable,
    )
