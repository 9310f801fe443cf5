"""Settling which of a source's images are used, in which class and which split."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from flrsp.data.names import folded
from flrsp.data.source import Example, Skipped, Source, Split
from flrsp.errors import BadInputError

MAX_IMAGES = 5_000_000


class Listing:
    def __init__(self, source: Source):
        self.source, self.unlabelled = source, list[Skipped]()
        counts: Counter[tuple[str, Split]] = Counter()
        for example in islice(source.examples(), MAX_IMAGES + 1):
            if example.label:
                counts[example.label, example.split] += 1
            else:
                self.unlabelled.append(Skipped(example.name, "it has no label"))
        self.count = counts.total()
        if not self.count or self.count + len(self.unlabelled) > MAX_IMAGES:
            raise BadInputError(
                f"A dataset must hold between 1 and {MAX_IMAGES:,} labelled images."
            )
        splits = {split for _, split in counts}
        self.tests_on_validation = "validation" in splits and "test" not in splits
        self.has_validation = {"validation", "test"} <= splits
        trained = {label for label, split in counts if split == "train"}
        spellings = {folded(label): label for label in sorted(trained)}
        self._labels = {
            label: label if label in trained else spellings.get(folded(label), label)
            for label, _ in counts
        }
        """A test folder `CAT` is the training folder `cat`."""

    @property
    def classes(self) -> list[str]:
        stated, names = self.source.classes(), set(self._labels.values())
        if all(name.isdecimal() for name in names):
            return stated + sorted(sorted(names - set(stated)), key=int)
        return stated + sorted(names - set(stated))

    def examples(self) -> Iterator[Example]:
        """Validation images come last, so that the others' digest does not depend on them."""
        yield from self.for_training_and_testing()
        if self.has_validation:
            yield from (example for example in self._all() if example.split == "validation")

    def for_training_and_testing(self) -> Iterator[Example]:
        return (example for example in self._all() if example.split != "validation")

    def _all(self) -> Iterator[Example]:
        for name, image, label, split in self.source.examples():
            if label:
                tested = split == "validation" and self.tests_on_validation
                yield Example(name, image, self._labels[label], "test" if tested else split)
