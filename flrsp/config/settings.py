"""Every setting of a run: its type, its range, its meaning and its default."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from flrsp.config.key_values import Count, Items, KeyValues, Names, Positive, Real, Share, Whole


class Settings(KeyValues):
    dataset: str = "photos"
    """`photos` (embedded), `cifar10`, a hub id, or a folder of images or parquet files.
    `sites` trains on each deployed site's own images."""
    classes: Names = ()
    """The class names in order. Needed with `dataset=sites`. Unset: those of the dataset."""
    test_data: str | None = None
    """With `dataset=sites`, a folder of test images on the server. Unset: the sites evaluate."""
    max_train: Count | None = None
    """Train on a seeded subset of this many images. Unset: all."""
    max_test: Count | None = None
    """Evaluate on a seeded subset of this many images. Unset: all."""
    dirichlet_alpha: Positive | None = None
    """Spread each class over the clients by a Dirichlet draw; smaller is more skewed.
    Unset: IID."""

    model: str = "resnet18"
    """Any timm classifier, with or without a weights tag."""
    pretrained: bool = False
    """Start from timm's pretrained weights, with a new head."""
    initial_weights: str | None = None
    """Start from this safetensors file, such as an earlier run's model."""
    image_size: Annotated[Count, Field(le=1024)] | None = None
    """The model's input size. Unset: its fixed size if it has one, else the images' own size,
    up to the model's usual one."""
    first_block: Literal["stock", "bare"] = "stock"
    """`bare` takes the LayerNorm and the residual off a ViT's first attention, which is the
    model that APRIL was published for."""
    frozen: Names = ()
    """Tensors that are never trained or shared: names, modules or `*` patterns. A leading `!`
    exempts, so `*,!head` trains only the head."""
    batchnorm: Literal["train", "frozen"] = "train"
    """`frozen` normalises with the stored statistics and neither updates nor shares them."""

    algorithm: Literal["fedavg", "fedsgd"] = "fedavg"
    """A round is local epochs (`fedavg`) or one batch's gradient (`fedsgd`)."""
    clients: Annotated[Count, Field(le=1000)] = 5
    """Number of clients; with `dataset=sites`, the sites to wait for at the start."""
    fraction: Annotated[Positive, Field(le=1)] = 1.0
    """Share of the available clients that is asked in each round."""
    rounds: Annotated[Count, Field(le=1_000_000)] = 10
    """Number of rounds."""
    mask_rate: Share = 0.5
    """R, the chance that a coordinate is withheld: from 0 up to but not including 1, so 0.5
    is half."""
    weighting: Literal["examples", "uniform"] = "examples"
    """Weight clients by their example count, or equally as the paper does."""
    aggregation: Literal["mean", "unbiased"] = "mean"
    """`mean` is the paper's rule: divide a coordinate's sum by the clients that shared it.
    `unbiased` divides by their expected number, which loses less accuracy at a high mask rate."""

    dp_epsilon: Annotated[Positive, Field(le=10_000)] | None = None
    """Train with example-level DP-SGD, spending this budget over the whole run. It implies
    `batchnorm=frozen`. Unset: no DP."""
    dp_delta: Annotated[Positive, Field(lt=1)] = 1e-5
    """The delta of the DP guarantee. Keep it well below one over a client's images."""
    dp_clip: Positive = 1.0
    """The largest norm of one image's gradient under DP."""

    local_epochs: Count = 1
    """Passes over a client's images in a FedAvg round."""
    batch_size: Count = 32
    """Images in a step."""
    optimizer: Literal["adamw", "sgd"] = "adamw"
    """The local optimiser of FedAvg, new in each round. FedSGD is plain SGD on the server."""
    lr: Positive | None = None
    """The peak learning rate, a number such as 0.001. Unset: chosen for the model and the
    optimiser."""
    lr_scale: Positive = 1.0
    """Multiplies `lr`, so that a study can tune around each model's own default."""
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

    seed: Annotated[Whole, Field(ge=0, lt=2**63)] = 0
    """Seeds the model, the partitions, the batches and the masks; never DP's draws."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where to train. `auto` takes a GPU if there is one."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Arithmetic of local training. `auto` is mixed bfloat16 for FedAvg on a GPU that has it,
    else float32. Weights and uploads are always float32."""
    workers: Count | None = None
    """Simulated clients that train at once. Unset: sized to the CPUs and GPUs."""
    eval_every: Count | None = None
    """Rounds between evaluations; the last round always has one. Unset: about 20 in a run."""
    quorum: Count | None = None
    """Fewest valid updates with which a round counts. Unset: half of the clients asked, or
    of the sites that would be if all were there."""
    round_timeout: Positive | None = None
    """Seconds to wait for a round's replies. Unset: no limit in simulation, an hour for sites."""
    capture_rounds: Annotated[tuple[Count, ...], Items] = ()
    """Rounds whose updates are stored for `flrsp audit`, such as `1,10`."""

    @model_validator(mode="before")
    @classmethod
    def _no_statistics_under_dp(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {**values, "batchnorm": "frozen"} if values.get("dp-epsilon") else values

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if late := [number for number in self.capture_rounds if number > self.rounds]:
            raise ValueError(f"capture-rounds has round {late[0]}, but rounds={self.rounds}.")
        if self.on_sites and len(self.classes) < 2:
            raise ValueError("dataset=sites needs classes, such as classes=cat,dog.")
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("classes names a class twice.")
        if self.test_data and not self.on_sites:
            raise ValueError("test-data goes with dataset=sites. Other datasets bring their own.")
        if (self.quorum or 1) > (asked := self.sampled(self.clients)):
            raise ValueError(f"quorum={self.quorum}, but a round asks only {asked} clients.")
        return self

    @property
    def on_sites(self) -> bool:
        return self.dataset == "sites"

    def sampled(self, available: int) -> int:
        return min(available, max(1, round(self.fraction * available)))

    def images_in_update(self, images: int) -> int:
        """How many of a client's `images` one update is made from; under DP, on average."""
        return min(self.batch_size, images) if self.algorithm == "fedsgd" else images

    def steps(self, images: int) -> int:
        """Gradient steps in one round of a client with so many images."""
        return (
            1 if self.algorithm == "fedsgd" else self.local_epochs * -(-images // self.batch_size)
        )

    def evaluates(self, server_round: int) -> bool:
        every = self.eval_every or max(1, self.rounds // 20)
        return server_round % every == 0 or server_round == self.rounds
