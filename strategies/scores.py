"""The numbers that clients report, checked and averaged."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from flwr.app import MetricRecord, RecordDict

from flrsp.strategies.collector import Collector
from flrsp.updates import wire

Scores = dict[str, float]


def round_metrics(collector: Collector) -> dict[str, Any]:
    accepted = collector.accepted.values()
    metrics: dict[str, Any] = {
        "clients": len(accepted),
        "upload_bytes": sum(reply.nbytes for reply in accepted),
    }
    losses, examples = [], []
    for reply in accepted:
        loss = reply.metrics.get("metrics", MetricRecord()).get("train-loss")
        if isinstance(loss, float) and math.isfinite(loss):
            losses.append(loss)
            examples.append(reply.examples)
    if losses:
        metrics["train_loss"] = _average(losses, examples)
    return metrics


def scores_in(content: RecordDict) -> Scores:
    """Empty unless the reply has all three as numbers. The loss may be NaN."""
    report: Mapping[str, Any] = content.metric_records.get("metrics", {})
    scores = {key: report.get(key) for key in ("accuracy", "loss", wire.EXAMPLES)}
    numbers = {key: value for key, value in scores.items() if isinstance(value, int | float)}
    if len(numbers) < len(scores):
        return {}
    is_plausible = 0 <= numbers["accuracy"] <= 1 and 0 < numbers[wire.EXAMPLES] < math.inf
    return numbers if is_plausible else {}


def mean_scores(by_site: Mapping[str, Scores]) -> Scores:
    """The loss is NaN only if it is at every site, so that no single site can end a run."""
    finite = [scores for scores in by_site.values() if math.isfinite(scores["loss"])]
    if not finite:
        return {"loss": math.nan}
    examples = [scores[wire.EXAMPLES] for scores in finite]
    return {
        key: _average([scores[key] for scores in finite], examples) for key in ("accuracy", "loss")
    }


def _average(values: list[float], weights: list[Any]) -> float:
    return float(np.dot(values, np.divide(weights, sum(weights))))
