"""The datasets that go by a name. A new one is a file and one line here."""

from pkgutil import resolve_name

from flrsp.data.source import Source

# Named by import path, so that checking a setting imports no image library.
BUILT_IN = {"photos": "flrsp.data.photos:photos"}
HUB_ALIASES = {"cifar10": "uoft-cs/cifar10"}


def built_in(name: str) -> Source:
    return resolve_name(BUILT_IN[name])()
