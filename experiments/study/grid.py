"""Reading a study file, and expanding it into cells."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from flrsp.config.files import anchored, read_toml
from flrsp.config.key_values import Items, KeyValues, Whole
from flrsp.config.settings import Settings
from flrsp.errors import BadInputError, nearest
from flrsp.experiments.audit.options import AuditOptions
from flrsp.experiments.study.identity import cell_id
from flrsp.model.names import require_known_model

PRESETS = Path(__file__).with_name("presets")
MAX_CELLS = 10_000
Table = dict[str, Any]
Point = tuple[str, Table]
SEEDS = "the list of seeds"


class Part(KeyValues):
    name: str = "study"
    """The part's heading in the report."""
    seeds: Annotated[tuple[Whole, ...], Items] = ()
    """Every combination runs once for each seed, such as [0, 1, 2]."""
    settings: Table = Field(default_factory=dict)
    """A table of settings for every cell."""
    grid: dict[str, Annotated[list[Any], Items, Field(min_length=1)]] = Field(default_factory=dict)
    """Axes: a setting with a list of values, or any name with a list of tables of settings."""
    audit: Table | None = None
    """A table of audit options. With it, every cell is audited."""
    check: bool = False
    """Audit round 1 of the simulated clients, and train nothing."""
    tune: str = ""
    """An axis to search for the point that does best on validation images."""
    baseline: str = ""
    """The name of a point on an axis. The accuracy of the others is compared with it."""


@dataclass(frozen=True)
class Cell:
    part: str
    labels: dict[str, str]
    """Its place on each axis."""
    settings: Settings
    audit: AuditOptions | None
    check: bool
    tune: str = ""
    baseline: tuple[str, str] | None = None
    """An axis, and the point on it to compare with."""

    @cached_property
    def id(self) -> str:
        return cell_id(self.settings, self.audit, self.check)

    @property
    def label(self) -> str:
        return ", ".join(f"{axis}={label}" for axis, label in self.labels.items()) or self.part

    def __str__(self) -> str:
        return f"{self.part}: {self.label}, seed {self.settings.seed}"


def read_study(name: str, overrides: Table, only: Sequence[str] = ()) -> list[Cell]:
    """Every cell of a preset or a file, validated before any of them runs."""
    presets = {file.stem: file for file in PRESETS.glob("*.toml")}
    file = presets.get(name, Path(name))
    if not file.suffix and not file.exists():
        raise BadInputError(f"There is no preset '{name}'. {nearest(name, presets)}")
    common = read_toml(file)
    tables = common.pop("part", [{}])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise BadInputError(f"{file}: write each part as [[part]].")
    base = Part.parse(common)
    parts = [Part.parse(common | table) for table in tables]
    parts = [part.but({"grid": base.grid | part.grid}) for part in parts]
    names = [part.name for part in parts]
    if missing := sorted(set(only) - set(names)):
        raise BadInputError(f"The study has no part '{missing[0]}'. {nearest(missing[0], names)}")
    parts = [part for part in parts if part.name in (only or names)]
    sizes = (math.prod(map(len, part.grid.values())) * len(part.seeds or [0]) for part in parts)
    if not 0 < (total := sum(sizes)) <= MAX_CELLS:
        raise BadInputError(f"The study has {total:,} cells; it may have 1 to {MAX_CELLS:,}.")
    folder = Path.cwd() if name in presets else file.parent
    cells = [cell for part in parts for cell in _expand(part, base.settings, overrides, folder)]
    for model in {cell.settings.model for cell in cells}:
        require_known_model(model)
    return cells


def _expand(part: Part, common: Table, overrides: Table, folder: Path) -> Iterator[Cell]:
    audit = None
    if part.audit is not None or part.check:
        audit = AuditOptions.parse(anchored({"example": False} | (part.audit or {}), folder))
    axes = {axis: [_point(axis, value) for value in values] for axis, values in part.grid.items()}
    if part.seeds:
        axes[SEEDS] = [("", {"seed": seed}) for seed in part.seeds]
    _require_true_labels(part, axes, overrides)
    if part.tune and (part.tune not in part.grid or part.tune == "seed" or part.check):
        raise BadInputError(f"In '{part.name}', tune must name an axis of cells that train.")
    baseline = _baseline(part, axes)
    for points in product(*axes.values()):
        values = common | part.settings
        for _, changes in points:
            values |= changes
        try:
            settings = Settings.parse(anchored(values, folder) | overrides)
        except BadInputError as error:
            raise BadInputError(f"In '{part.name}': {error}") from None
        if part.tune and not settings.validation:
            raise BadInputError(f"In '{part.name}', tune needs validation, such as 0.1.")
        if audit and not part.check and not settings.capture_rounds:
            settings = settings.but({"capture-rounds": settings.rounds})
        labels = {axis: label for axis, (label, _) in zip(axes, points, strict=True)}
        labels = {axis: label for axis, label in labels.items() if axis not in ("seed", SEEDS)}
        yield Cell(part.name, labels, settings, audit, part.check, part.tune, baseline)


def _baseline(part: Part, axes: dict[str, list[Point]]) -> tuple[str, str] | None:
    if not part.baseline:
        return None
    compared = [axis for axis in part.grid if axis not in (part.tune, "seed")]
    found = [axis for axis in compared if part.baseline in dict(axes[axis])]
    if len(found) != 1:
        raise BadInputError(
            f"In '{part.name}', baseline must name a point on exactly one axis that is not tuned. "
            f"'{part.baseline}' is on {len(found)}."
        )
    return found[0], part.baseline


def _require_true_labels(part: Part, axes: dict[str, list[Point]], overrides: Table) -> None:
    """Refuse whatever would give a cell other settings than its label says, or count it twice."""
    set_by: dict[str, str] = {}
    for axis, points in axes.items():
        for position, (label, changes) in enumerate(points):
            if (label, changes) in points[:position]:
                raise BadInputError(f"In '{part.name}', {axis} has {label or changes} twice.")
            if label and label in [earlier for earlier, _ in points[:position]]:
                raise BadInputError(f"In '{part.name}', {axis} has two points called {label}.")
        for key in sorted({key for _, changes in points for key in changes}):
            if key in overrides:
                raise BadInputError(
                    f"{key} cannot be overridden: in '{part.name}' it varies along {axis}. "
                    "Copy the study's file and change it there."
                )
            if key in set_by:
                raise BadInputError(f"In '{part.name}', both {set_by[key]} and {axis} set {key}.")
            set_by[key] = axis


def _point(axis: str, value: Any) -> Point:
    """The label and the settings of one value on an axis."""
    if not isinstance(value, dict):
        return str(value) or "unset", {axis: value}
    changes = {key: item for key, item in value.items() if key != "name"}
    described = " ".join(f"{key}={item}" for key, item in changes.items())
    return str(value.get("name", described or "defaults")), changes
