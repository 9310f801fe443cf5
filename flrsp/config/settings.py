"""Every setting of a run: its type, its range, its meaning and its default."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from flrsp.config.key_values import Count, Items, KeyValues, Names, Positive, Whole, split_items
from flrsp.config.model_spec import MAX_SIDE, Arguments
from flrsp.config.reading import Bands, Labelling, PixelRange
from flrsp.config.site import MAX_SITES
from flrsp.config.training import BACKBONE, Training
from flrsp.plugins import is_plugin

Seed = Annotated[Whole, Field(ge=0, lt=2**63)]
Device = Literal["auto", "cpu", "cuda"]
DP_FINE_TUNING = {"frozen": BACKBONE, "batch-size": 256}
"""Noise swamps more than a head. docs/method.md says how these were tuned."""
EVALUATIONS = 20
"""In a run, unless `eval-every` says otherwise: enough to draw a curve."""


class _Dataset(KeyValues):
    dataset: str = "photos"
    """`photos` (embedded), `cifar10`, a hub id, a folder of images or parquet files, or an `.npz`
    file. `sites` trains on each deployed site's own images."""


class DataAndModel(Labelling, _Dataset):
    pixel_range: PixelRange | None = None
    """The values that are black and white in images of more than 8 bits, such as `0,4095`. Unset:
    one range for the whole dataset, measured on its training images."""
    page: Count | None = None
    """Which page to take of a file that has several, from 1."""
    bands: Bands | None = None
    """Which one or three bands to take of an image that has more, from 1, such as `4,3,2`."""
    classes: Names = ()
    """The class names in order. Needed with `dataset=sites`. Unset: those of the dataset."""
    test_data: str | None = None
    """With `dataset=sites` and `sealed=false`, a folder of test images on the server.
    Unset: the sites evaluate."""
    validation: Annotated[Positive, Field(lt=1)] | None = None
    """Where the data has no validation split, hold this share of the training images out to
    choose the best model on. Unset: none."""
    max_train: Count | None = None
    """Train on a seeded subset of this many images. Unset: all."""
    max_test: Count | None = None
    """Evaluate on a seeded subset of this many images. Unset: all."""
    dirichlet_alpha: Positive | None = None
    """Spread each class over the clients by a Dirichlet draw; smaller is more skewed.
    Unset: IID."""

    model: str = "resnet18"
    """Any timm classifier, with or without a weights tag; or your own, as `module:name` or
    `file.py:name`."""
    model_args: Arguments = ""
    """Arguments for the model, such as `patch_size=4,depth=6`."""
    pretrained: bool = False
    """Start from timm's pretrained weights, with a new head."""
    initial_weights: str | None = None
    """Start from this safetensors file, such as an earlier run's model."""
    image_size: Annotated[Count, Field(le=MAX_SIDE)] | None = None
    """The model's input size. Unset: its fixed size if it has one, else the images' own size,
    up to the model's usual one."""
    first_block: Literal["stock", "bare"] = "stock"
    """`bare` takes the LayerNorm and the residual off a ViT's first attention, which is the
    model that APRIL was published for."""


class Settings(Training, DataAndModel):
    lr_scale: Positive = 1.0
    """Multiplies `lr`, so that a study can tune around each model's own default."""
    clients: Annotated[Count, Field(le=1000)] = 5
    """Number of clients. With `dataset=sites`, the sites to wait for at the start: unless it is
    set, all of them."""
    sites: Names = ()
    """With `dataset=sites`, the only sites to ask; it also sets `clients`. Unset: all, including
    those that join later."""
    sealed: bool | None = None
    """The server adds up values that it cannot read, and the model ends at the sites. Unset: true
    with `dataset=sites`, and false in a simulation."""
    fraction: Annotated[Positive, Field(le=1)] = 1.0
    """Share of the available clients that is asked in each round."""
    seed: Seed = 0
    """Seeds the model and a simulation's partitions, batches and masks; never DP's draws or a
    real site's."""
    device: Device = "auto"
    """Where to train. `auto` takes a GPU if there is one. A real site decides for itself."""
    fast_gpu: bool = False
    """In a simulation on a GPU, replay steps as CUDA graphs and add the updates on the card.
    This has never been run on a GPU."""
    workers: Count | None = None
    """Simulated clients that train at once. Unset: sized to the CPUs and GPUs."""
    threads: Annotated[Count, Field(le=1024)] | None = None
    """CPU threads of each simulated client. Unset: this machine's cores, divided among the
    workers."""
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
    def _wait_for_named_sites(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("sites"):
            return {"clients": len(split_items(values["sites"]))} | values
        return values

    @model_validator(mode="before")
    @classmethod
    def _fine_tune_a_head_under_dp(cls, values: Any) -> Any:
        if not isinstance(values, dict) or not values.get("dp-epsilon"):
            return values
        start = DataAndModel.parse(
            {k: values.get(k, "") for k in ("pretrained", "initial-weights")}
        )
        return DP_FINE_TUNING | values if start.pretrained or start.initial_weights else values

    @model_validator(mode="after")
    def _sealable(self) -> Self:
        if not self.sealed:
            return self
        if self.top_k or self.bits:
            raise ValueError(
                "top-k and bits need sealed=false: the server would see which coordinates are "
                "large, and sealed words cannot shrink."
            )
        if self.test_data:
            raise ValueError(
                "test-data needs sealed=false, since the server cannot read a sealed model. "
                "Without it, the sites evaluate."
            )
        if self.sampled(self.clients) > MAX_SITES:
            raise ValueError(f"A sealed round may have {MAX_SITES} clients. Lower fraction.")
        return self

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
        if self.on_sites and (self.validation or (self.labels and not self.test_data)):
            raise ValueError("Sites take no validation, and set labels in their own site.toml.")
        if self.sites and not self.on_sites:
            raise ValueError("sites goes with dataset=sites.")
        if self.sites and self.clients > len(set(self.sites)):
            raise ValueError(f"clients={self.clients}, but sites names {len(set(self.sites))}.")
        if self.fedprox and self.algorithm == "fedsgd":
            raise ValueError("fedprox acts on local steps, and fedsgd takes none.")
        asked = self.sampled(self.clients)
        if self.quorum and self.quorum > asked:
            raise ValueError(f"quorum={self.quorum}, but a round asks only {asked} clients.")
        return self

    @property
    def on_sites(self) -> bool:
        return self.dataset == "sites"

    @property
    def plugins(self) -> tuple[str, ...]:
        """The user's own code that these settings name."""
        return (self.model, *self.defence) if is_plugin(self.model) else self.defence

    def sampled(self, available: int) -> int:
        return min(available, max(1, round(self.fraction * available)))

    def evaluates(self, server_round: int) -> bool:
        every = self.eval_every or max(1, self.rounds // EVALUATIONS)
        return server_round % every == 0 or server_round == self.rounds
