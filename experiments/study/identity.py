"""What a cell is known by, so that an edited study or a later release reuses what is unchanged."""

import hashlib
import json
from typing import Any

from flrsp.config.key_values import KeyValues
from flrsp.config.settings import Settings
from flrsp.experiments.audit.options import AuditOptions
from flrsp.plugins import is_plugin, plugin_digest

ALWAYS_COUNTED = {
    *("dataset", "classes", "model", "pretrained", "first-block", "frozen", "batchnorm"),
    *("algorithm", "clients", "fraction", "rounds", "mask-rate", "weighting", "aggregation"),
    *("dp-delta", "dp-clip", "local-epochs", "batch-size", "optimizer", "lr-scale", "momentum"),
    *("weight-decay", "schedule", "warmup", "augment", "seed", "device", "precision"),
    *("capture-rounds", "attacks", "example"),
}
"""The keys that had a default in release 0.1.0. Never add to them: any other key counts only
where it differs from its default, so that a new setting renames no cell."""
LENGTH = 12


def cell_id(settings: Settings, audit: AuditOptions | None, check: bool) -> str:
    what: list[Any] = [_counted(settings), _counted(audit) if audit else None, check]
    attacks = filter(is_plugin, audit.attacks if audit else ())
    what += [plugin_digest("plug-in", reference) for reference in (*settings.plugins, *attacks)]
    return hashlib.sha256(json.dumps(what, sort_keys=True).encode()).hexdigest()[:LENGTH]


def _counted(values: KeyValues) -> dict[str, Any]:
    defaults = type(values)().values()
    return {
        key: value
        for key, value in values.values().items()
        if key in ALWAYS_COUNTED or value != defaults.get(key)
    }
