"""Settings as people give them: a TOML file and KEY=VALUE words."""

import re
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from flrsp.config.datasets import BUILT_IN, HUB_ALIASES
from flrsp.config.key_values import split_items
from flrsp.config.reading import BY_FOLDER
from flrsp.errors import BadInputError
from flrsp.plugins import anchor_plugin, is_plugin

PATH_KEYS = ("dataset", "labels", "test-data", "initial-weights", "originals", "strangers")
PLUGIN_LIST_KEYS = ("defence", "attacks")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        values = tomllib.loads(text)
    except OSError as error:
        raise BadInputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise BadInputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1 if number else -1]
        # repr() shows invisible characters, such as a pasted no-break space.
        raise BadInputError(f"{path} is not valid TOML: {error}: {line!r}") from error
    if not values:
        raise BadInputError(f"{path} is empty.")
    return values


def anchored(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Make paths absolute, since Flower's processes run in another directory."""
    result = dict(values)
    for key in PATH_KEYS:
        value = values.get(key)
        if isinstance(value, str) and value and _is_path(key, value, folder):
            result[key] = str((folder / Path(value).expanduser()).resolve())
    if is_plugin(model := str(values.get("model"))):
        result["model"] = anchor_plugin(model, folder)
    for key in PLUGIN_LIST_KEYS:
        if values.get(key):
            references = split_items(values[key])
            result[key] = [anchor_plugin(str(reference), folder) for reference in references]
    return result


def _is_path(key: str, value: str, folder: Path) -> bool:
    """A mistyped folder must not be sent to the hub as an id."""
    if key != "dataset":
        return (key, value) != ("labels", BY_FOLDER)
    if value in (*BUILT_IN, "sites") or re.split("[:@]", value)[0] in HUB_ALIASES:
        return False
    hub_id = re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*(:[\w.-]+)?(@[\w./-]+)?", value, re.ASCII)
    return not hub_id or (folder / hub_id[1]).exists() or value.endswith((".npz", ".parquet"))


def read_words(words: Sequence[str]) -> dict[str, Any]:
    """The values of `[FILE.toml] [KEY=VALUE ...]`. Words override the file."""
    values: dict[str, Any] = {}
    if words and words[0].lower().endswith(".toml") and "=" not in Path(words[0]).name:
        file, words = Path(words[0]), words[1:]
        values = anchored(read_toml(file), file.parent)
    typed = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not equals or not key:
            raise BadInputError(f"'{word}' is not KEY=VALUE. Write no spaces around '='.")
        quoted = re.fullmatch(r"""(["'])(.*)\1""", value)
        typed[key] = quoted[2] if quoted else value
    return values | anchored(typed, Path.cwd())
