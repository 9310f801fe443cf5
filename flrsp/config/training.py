"""The settings that say how a client makes its update, and how updates are averaged."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from flrsp.config.defences import DefenceSettings
from flrsp.config.key_values import Count, Names, Positive, Real, Share, Whole
from flrsp.rounding import ceil_div

BACKBONE = "backbone"


class Training(DefenceSettings):
    dp_epsilon: Annotated[Positive, Field(le=10_000)] | None = None
    """Train with example-level DP-SGD, spending this budget over the whole run. It implies
    `batchnorm=frozen`. From trained weights, `frozen` is then `backbone` and `batch-size` 256,
    unless they are set. Unset: no DP."""
    dp_delta: Annotated[Positive, Field(lt=1)] = 1e-5
    """The delta of the DP guarantee. Keep it well below one over a client's images."""
    dp_clip: Positive = 1.0
    """The largest norm of one image's gradient under DP."""

    algorithm: Literal["fedavg", "fedsgd"] = "fedavg"
    """A round is local epochs (`fedavg`) or one batch's gradient (`fedsgd`)."""
    rounds: Annotated[Count, Field(le=1_000_000)] = 10
    """Number of rounds."""
    weighting: Literal["examples", "uniform"] = "examples"
    """Weight clients by their example count, or equally as the paper does."""
    aggregation: Literal["mean", "unbiased"] = "mean"
    """`mean` is the paper's rule: divide a coordinate's sum by the clients that shared it.
    `unbiased` divides by their expected number, which loses less accuracy at a high mask rate."""
    fedprox: Annotated[Real, Field(ge=0)] = 0.0
    """FedProx's weight mu. Under FedAvg it pulls local steps towards the global model, which
    helps with skewed data."""

    frozen: Names = ()
    """Tensors that are never trained or shared: names, modules or `*` patterns. A leading `!`
    exempts, so `*,!head` trains only `head`, and `!*` everything. `backbone` is all but the
    classifier."""
    batchnorm: Literal["train", "frozen"] = "train"
    """`frozen` normalises with the stored statistics and neither updates nor shares them."""
    local_epochs: Annotated[Count, Field(le=1000)] = 1
    """Passes over a client's images in a FedAvg round."""
    batch_size: Count = 32
    """Images in a step."""
    optimizer: Literal["adamw", "sgd"] = "adamw"
    """The local optimiser of FedAvg, new in each round. FedSGD is plain SGD on the server."""
    lr: Positive | None = None
    """The peak learning rate, a number such as 0.001. Unset: chosen for the model and the
    optimiser."""
    momentum: Share = 0.9
    """Momentum of the local `sgd` optimiser."""
    weight_decay: Annotated[Real, Field(ge=0)] = 0.0
    """Weight decay of the local optimiser, on matrices and kernels."""
    schedule: Literal["cosine", "constant"] = "cosine"
    """How the learning rate falls over the whole run."""
    warmup: Share = 0.0
    """Share of the run over which the learning rate rises from zero."""
    augment: Literal["crop-flip", "flip", "none"] = "crop-flip"
    """Random shifts of up to an eighth of the side, and mirroring."""
    views: Annotated[Whole, Field(ge=0, le=10)] = 2
    """Where only a head is trained, the backbone's features are kept for so many fixed views of
    each image: as it is, mirrored, then shifted to each corner, as far as `augment` allows. 0
    runs the backbone on new views in every step."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Arithmetic of local training. `auto` is mixed bfloat16 for FedAvg where that is quicker: on a
    GPU, and for most models from 64 px up on a CPU with AVX512-BF16. Else, and under DP, it is
    float32. Weights are always float32."""

    @model_validator(mode="before")
    @classmethod
    def _no_statistics_under_dp(cls, values: Any) -> Any:
        private = isinstance(values, dict) and values.get("dp-epsilon")
        return {**values, "batchnorm": "frozen"} if private else values

    def images_in_update(self, images: int) -> int:
        """How many of a client's `images` one update is made from; under DP, on average."""
        return min(self.batch_size, images) if self.algorithm == "fedsgd" else images

    def steps(self, images: int) -> int:
        """Gradient steps in one round of a client with so many images."""
        if self.algorithm == "fedsgd":
            return 1
        return self.local_epochs * ceil_div(images, self.batch_size)

    def weight(self, examples: int) -> int:
        """What an update of so many examples counts for in the average."""
        return examples if self.weighting == "examples" else 1
