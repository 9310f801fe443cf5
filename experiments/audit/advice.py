"""What to change after an audit, in the user's own settings."""

from flrsp.config.floors import floor_of, images_that_count
from flrsp.config.site import USUAL_MAX_EPSILON
from flrsp.experiments.audit.verdict import Audit


def advice(audit: Audit) -> list[str]:
    training = audit.training
    if audit.verdict == "no-leak-found" or not training:
        return []
    items, floor = [], floor_of(training)
    sizes = [images_that_count(training, f.images) for f in audit.findings if f.attempts]
    if not training.dp_epsilon and min(sizes, default=floor) < floor:
        how = f"batch-size={floor}" if training.algorithm == "fedsgd" else "fewer, larger clients"
        items.append(f"Put {floor:,} images or more in each update, not {min(sizes):,}: {how}.")
    if not training.dp_epsilon or training.dp_epsilon > USUAL_MAX_EPSILON:
        now = f", not {training.dp_epsilon:g}" if training.dp_epsilon else ""
        items.append(f"For a guarantee, train with dp-epsilon={USUAL_MAX_EPSILON:g} or less{now}.")
    items.append("To keep updates from the server altogether, train with sealed=true.")
    if audit.verdict == "leaks":
        items.append(f"Do not count on a mask-rate above {training.mask_rate:.2g}: 0.8 leaks too.")
    return items
