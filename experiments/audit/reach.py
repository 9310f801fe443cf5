"""How far the attacks reach, and so what it means that an update gave no picture."""

from dataclasses import dataclass, field

from flrsp.config.floors import MARGIN, floor_of, images_that_count
from flrsp.config.site import USUAL_MAX_EPSILON
from flrsp.config.training import Training
from flrsp.experiments.audit.findings import Finding

LARGEST_DELTA = 1e-3
"""Above it, DP allows one image in a thousand to leak outright."""
MORE_WORK = 4
"""The multiple of a budget that is worth trying next."""


def has_dp(training: Training) -> bool:
    """Whether its guarantee is strong enough to count."""
    epsilon = training.dp_epsilon
    return bool(epsilon and epsilon <= USUAL_MAX_EPSILON and training.dp_delta <= LARGEST_DELTA)


@dataclass
class Controls:
    """Updates of known images, made on one round's weights as its clients made theirs."""

    training: Training
    """Of the clients."""
    ladder: list[Finding] = field(default_factory=list)
    """Of 1, 2, 4 ... images."""
    ran_out: bool = False
    """Whether pictures still came back when there were no more images to try."""

    @property
    def reach(self) -> int:
        """The most images from which a picture came back."""
        return max((rung.images for rung in self.ladder if rung.pictures_leak), default=0)

    def doubt(self, finding: Finding, budget: float) -> str:
        """Why it would mean little that this update gave no picture, or an empty string."""
        counted = images_that_count(self.training, finding.images)
        floor, reach = floor_of(self.training), self.reach
        reached = f"pictures came back from up to {_images(reach)} under these settings"
        unprotected = not has_dp(self.training)
        if unprotected and reach and (counted <= MARGIN * reach or self.ran_out):
            return f"{reached}, and it has {counted:,}"
        if unprotected and counted < floor:
            beside = f"; {reached}" if reach else ""
            return f"it comes from {_images(counted)}, below the sites' floor of {floor:,}{beside}"
        if not self.ladder:
            return "no control shows that the attacks work on this model"
        if not reach:
            return (
                "the attacks did not rebuild the controls' images either; try "
                f"--budget {MORE_WORK * budget:.0f}"
            )
        return ""


def _images(count: int) -> str:
    return "1 image" if count == 1 else f"{count:,} images"
