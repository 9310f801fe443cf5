"""Failures whose message is written for the user."""

from collections.abc import Iterable
from difflib import get_close_matches


class FlrspError(Exception):
    """The work could not be finished."""

    exit_code = 1


class BadInputError(FlrspError):
    """A setting, a file or a message is not what it has to be."""

    exit_code = 2


def nearest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the valid choice closest to `word`."""
    matches = get_close_matches(word.lower(), list(choices), n=1, cutoff=0)
    return f"Did you mean '{matches[0]}'?" if matches else ""


def require_version(found: object, supported: int, what: object) -> None:
    """Refuse a stored or received format that this release does not know."""
    if str(found) != str(supported):
        raise BadInputError(
            f"{what} has format version {found}; this release of FLRSP reads version {supported}."
        )
