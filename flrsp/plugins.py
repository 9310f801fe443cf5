"""Importing a user's model, defence or attack by `module:name` or `file.py:name`.

Importing runs code. So pass only a reference that the user typed, never one from a capture or a
message.
"""

import hashlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from flrsp.errors import BadInputError


def is_plugin(reference: str) -> bool:
    return ":" in reference


def anchor_plugin(reference: str, folder: Path) -> str:
    """The same reference in a form that works from any directory, as Flower's processes need.

    A file, or a module that lies in `folder`, gets its absolute path.
    """
    place, _, name = reference.rpartition(":")
    if place.endswith(".py"):
        return f"{(folder / Path(place).expanduser()).resolve()}:{name}"
    if not all(part.isidentifier() for part in place.split(".")):
        return reference
    local = folder.joinpath(*place.split(".")).absolute()
    for file in (local.with_suffix(".py"), local / "__init__.py"):
        if file.is_file():
            return f"{file}:{name}"
    return reference


def load_plugin(key: str, reference: str) -> Any:
    """The object that `reference` names. `key` is the setting or option that it was given for."""
    place, _, name = anchor_plugin(reference, Path.cwd()).rpartition(":")
    if not place or not name:
        raise BadInputError(f"{key}={reference}: write it as module:name or file.py:name.")
    if place.endswith(".py") and not Path(place).is_file():
        raise BadInputError(f"{key}={reference}: there is no file {place}.")
    try:
        module = _import_file(Path(place)) if place.endswith(".py") else import_module(place)
        plugin = attrgetter(name)(module)
    except Exception as error:  # the user's code can raise anything
        raise BadInputError(f"{key}={reference} cannot be imported: {error!r}") from error
    if not callable(plugin):
        raise BadInputError(f"{key}={reference} is neither a function nor a class.")
    return plugin


def plugin_label(reference: str) -> str:
    """What jobs and captures call a plug-in: its module's last name and its own, with no path."""
    place, _, name = reference.rpartition(":")
    if place.endswith(".py"):
        return f"{Path(place.removesuffix('/__init__.py')).stem}:{name}"
    return f"{place.rpartition('.')[2]}:{name}"


def find_plugin(key: str, label: str, typed: Sequence[str]) -> Any:
    """The plug-in with this label, if it is among the references that the user typed."""
    matches = {reference for reference in typed if plugin_label(reference) == plugin_label(label)}
    if not matches:
        raise BadInputError(f"{key}={label} is code, and was not named here as code to import.")
    if len(matches) > 1:
        raise BadInputError(f"{' and '.join(sorted(matches))} share a name. Rename one file.")
    return load_plugin(key, matches.pop())


def plugin_digest(key: str, reference: str) -> str:
    """Changes whenever the file that holds the plug-in does."""
    load_plugin(key, reference)
    place = anchor_plugin(reference, Path.cwd()).rpartition(":")[0]
    file = place if place.endswith(".py") else str(import_module(place).__file__)
    return hashlib.sha256(Path(file).read_bytes()).hexdigest()


@cache
def _import_file(file: Path) -> ModuleType:
    """A file in a package is imported with its package, so that its relative imports work."""
    root, parts = file.parent, [] if file.stem == "__init__" else [file.stem]
    while (root / "__init__.py").exists():
        root, parts = root.parent, [root.name, *parts]
    with _searching(root):
        if root != file.parent:
            module = import_module(".".join(parts))
            if not file.samefile(str(module.__file__)):
                raise ImportError(f"another package is already called {parts[0]}")
            return module
        # A name of its own, so that a user's `model.py` or `random.py` collides with nothing.
        name = f"flrsp_plugin_{hashlib.sha256(bytes(file)).hexdigest()[:12]}"
        spec = spec_from_file_location(name, file)
        assert spec is not None
        assert spec.loader is not None
        module = sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(module)
        return module


@contextmanager
def _searching(folder: Path) -> Iterator[None]:
    """Let a plug-in import its neighbours. They come last, and so hide no installed package."""
    sys.path.append(str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
