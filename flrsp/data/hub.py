"""A dataset on the Hugging Face hub: `owner/name`, and after it `:config` and `@revision`."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from flrsp.config.datasets import HUB_ALIASES
from flrsp.data.names import split_named
from flrsp.data.source import Example, Source
from flrsp.errors import BadInputError


class HubId(NamedTuple):
    repository: str
    config: str
    revision: str

    @classmethod
    def pinned(cls, name: str) -> Self:
        """At the commit that the name means today or, without a network, meant last."""
        name, _, revision = name.partition("@")
        repository, _, config = name.partition(":")
        repository = HUB_ALIASES.get(repository, repository)
        if not re.fullmatch("[0-9a-f]{40}", revision):
            import huggingface_hub

            with suppress(Exception):  # loading the dataset then names the cause
                folder = huggingface_hub.snapshot_download(
                    repository,
                    repo_type="dataset",
                    revision=revision or None,
                    allow_patterns="README.md",
                )
                revision = Path(folder).name
        return cls(repository, config, revision)

    @property
    def name(self) -> str:
        return f"{self.repository}:{self.config}" if self.config else self.repository

    def __str__(self) -> str:
        return f"{self.name}@{self.revision}" if self.revision else self.name


def hub_dataset(wanted: HubId, column: str | None) -> Source:
    os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"  # a request beyond the download asked for
    import datasets

    from flrsp.data.arrow import BATCH, ImageTable

    try:
        splits = datasets.load_dataset(
            wanted.repository, wanted.config or None, revision=wanted.revision or None
        )
    except Exception as error:  # the hub client raises many unrelated types
        lacks_config = "config" in str(error).lower()
        hint = f"\nChoose with dataset={wanted.repository}:CONFIG." if lacks_config else ""
        raise BadInputError(
            f"dataset={wanted.name} is not a folder, and loading it from the hub failed: "
            f"{error}{hint}"
        ) from error

    def table(name: str) -> ImageTable:
        rows = splits[name].with_format("arrow")
        return ImageTable(
            f"{wanted.name} ({name})",
            split_named(name) or "train",
            rows.features.arrow_schema,
            lambda columns: rows.select_columns(columns).iter(BATCH),
            column,
        )

    tables = sorted(map(table, filter(split_named, splits)), key=lambda t: t.split != "train")
    if not tables or tables[0].split != "train":
        raise BadInputError(f"dataset={wanted.name} has no train split, only {', '.join(splits)}.")

    def examples() -> Iterator[Example]:
        for each in tables:
            yield from each.examples()

    return Source(str(wanted), examples, lambda: tables[0].classes)
