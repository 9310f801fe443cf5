"""Failures whose message is written for the user."""

import shlex
from collections.abc import Iterable
from difflib import get_close_matches

DIVERGED = "Training diverged"
"""Opens the message of a run that resuming cannot help."""
CLOSE = 0.65
"""The likeness of `epochs` to `local-epochs` is just above it."""


class FlrspError(Exception):
    """The work could not be finished."""

    exit_code = 1


class BadInputError(FlrspError):
    """A setting, a file or a message is not what it has to be."""

    exit_code = 2


class RefusalError(FlrspError):
    """The one kind of failure whose text a site passes on to the server."""

    def __init__(self, text: str, detail: str = ""):
        super().__init__(text)
        self.in_full = f"{text}; {detail}" if detail else text
        """With what only the site's owner may know."""


class SealError(RefusalError):
    """A sealed sum or checkpoint is not what the sites made. That ends the run."""

    OPENING = "the seal is broken"

    def __init__(self, cause: str):
        super().__init__(f"{self.OPENING}: {cause}")
        self.cause = cause


class BehindError(FlrspError):
    """A client lacks the weights that a parcel builds on. The server then sends a fuller one."""

    TEXT = "it has lost the weights of the round before"


class WorkerLostError(FlrspError):
    """One of a simulation's processes died. Its clients are not at fault, and are asked again."""

    def __str__(self) -> str:
        advice = "if memory is short, lower workers or batch-size"
        return f"A simulation worker died; {advice}. {super().__str__()}"


def nearest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers a valid choice close to `word`, if there is one. Other digits make
    another thing and no typing error: `resnet200` is not what `resnet20` meant."""
    alike = [choice for choice in choices if _digits(choice) == _digits(word)]
    matches = get_close_matches(word.lower(), alike, n=1, cutoff=CLOSE)
    return f"Did you mean '{matches[0]}'?" if matches else ""


def _digits(text: str) -> list[str]:
    return sorted(char for char in text if char.isdigit())


def printable(text: str) -> str:
    """`text` with its control characters spelt out, so that a terminal does not obey them."""
    return "".join(
        char if char.isprintable() or char in "\n\t" else repr(char)[1:-1] for char in text
    )


def shell_command(*words: object) -> str:
    """A command that works as printed, whatever its paths hold."""
    return shlex.join(map(str, words))


def require_version(found: object, newest: int, what: object) -> None:
    """Refuse a stored or received format that this release does not know."""
    if str(found) not in map(str, range(1, newest + 1)):
        raise BadInputError(
            f"{what} has format version {found}; this release of FLRSP reads up to {newest}."
        )
