"""What to change after an audit, in the user's own settings."""

from flrsp.config.floors import floor_of, images_that_count
from flrsp.config.site import USUAL_MAX_EPSILON
from flrsp.experiments.audit.verdict import Audit


def advice(audit: Audit) -> list[str]:
    training = audit.training
    if audit.verdict == "no-leak-found" or not training:
        return []
    if audit.breaks_guarantee:
        return ["Stop, and check the clients' code: these updates lack the noise that DP needs."]
    items, floor = [], floor_of(training)
    sizes = [images_that_count(training, f.images) for f in audit.findings if f.attempts]
    if not training.dp_epsilon and min(sizes, default=floor) < floor:
        how = f"batch-size={floor}" if training.algorithm == "fedsgd" else "fewer, larger clients"
        items.append(
            f"Against rebuilt pictures, put {floor:,} images or more in each update, not "
            f"{min(sizes):,}: {how}. That does not hide membership."
        )
    if not training.dp_epsilon or training.dp_epsilon > USUAL_MAX_EPSILON:
        now = f", not {training.dp_epsilon:g}" if training.dp_epsilon else ""
        items.append(f"For a guarantee, train with dp-epsilon={USUAL_MAX_EPSILON:g} or less{now}.")
    elif audit.verdicts.get("membership") == "leaks":
        items.append(f"To hide membership better, lower dp-epsilon from {training.dp_epsilon:g}.")
    items.append("To keep updates from the server altogether, train with sealed=true.")
    if audit.verdicts["images"] == "leaks":
        items.append(f"Do not count on a mask-rate above {training.mask_rate:.2g}: 0.8 leaks too.")
    return items
