"""The folders that `flrsp deploy` writes: one for the server and one for each site."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Self

import tomli_w
from pydantic import Field

from flrsp.config.files import read_toml
from flrsp.config.floors import FLOORS
from flrsp.config.key_values import Count, KeyValues
from flrsp.config.site import MAX_SITES, Site
from flrsp.errors import BadInputError, nearest, require_version
from flrsp.storage.files import read_bytes, require_unused, write_text, writing
from flrsp.storage.server_folder import ServerFolder

VERSION = 1
Port = Annotated[Count, Field(le=65535)]
START = '#!/bin/sh\nexec flrsp {command} "$(dirname "$0")"\n'
UNIT = Path(__file__).with_name("flrsp.service")
EXAMPLES = {
    "labels": '"labels.csv"',
    "label-column": '"diagnosis"',
    "min-images": FLOORS["fedavg"],
    "dp-budget": 8.0,
}
"""Shown, commented out, for the keys of `site.toml` that are unset."""


class Address(KeyValues):
    version: int = VERSION
    host: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9.-]*$")]
    """The server's DNS name or IPv4 address, as the sites reach it, without a port."""
    port: Port = 9092
    """The port that the sites connect to."""
    control_port: Port = 9093
    """The SuperLink's own port, on the server's loopback interface."""
    listen: Annotated[str, Field(pattern=r"^[0-9.]+$")] = "0.0.0.0"
    """The IPv4 interface on which the server accepts sites."""

    @classmethod
    def read(cls, folder: Path, marker: str) -> Self:
        """`marker` is a file that only this kind of folder has."""
        if not (folder / marker).exists():
            raise BadInputError(f"{folder} has no {marker}. Give a folder from `flrsp deploy`.")
        values = read_toml(folder / "address.toml")
        require_version(values.get("version"), VERSION, folder / "address.toml")
        return cls.parse(values)


def write_kit(out: Path, address: Address, names: Sequence[str]) -> None:
    from flrsp.experiments.deployment.credentials import certificates

    _require_new_names(names, taken=[])
    if address.port == address.control_port:
        raise BadInputError("--port and --control-port must differ.")
    require_unused(out)
    authority, certificate, key = certificates(address.host)
    files = {
        "ca.crt": authority,
        "address.toml": tomli_w.dumps(address.values()),
        "server.pem": certificate,
        "server.key": key,
    }
    _write(out / "server", "serve", files)
    add_sites(out, names)


def add_sites(out: Path, names: Sequence[str]) -> None:
    """A running server lets a site in as soon as its key is in the server's folder."""
    from flrsp.experiments.deployment.credentials import node_key

    server = _server_of(out)
    _require_new_names(names, taken=list(server.site_keys()))
    for name in names:
        require_unused(out / "sites" / name, ", or delete what is left of that site")
    common = {name: read_bytes(server.path / name).decode() for name in ("ca.crt", "address.toml")}
    for name in names:
        private, public = node_key()
        own = {"node.key": private, "site.toml": _commented(_new_site(name))}
        _write(out / "sites" / name, "join", common | own)
        write_text(server.path / f"{name}.pub", public)


def remove_sites(out: Path, names: Sequence[str]) -> None:
    keys = _server_of(out).site_keys()
    if unknown := [name for name in names if name not in keys]:
        raise BadInputError(f"There is no site '{unknown[0]}'. {nearest(unknown[0], keys)}")
    for name in set(names):
        with writing(keys[name]):
            keys[name].unlink()


def _server_of(out: Path) -> ServerFolder:
    Address.read(out / "server", "server.key")
    return ServerFolder(out / "server")


def _new_site(name: str) -> Site:
    return Site.parse({"name": name, "data": "images"})


def _require_new_names(names: Sequence[str], taken: list[str]) -> None:
    everyone = [name.lower() for name in (*taken, *(_new_site(name).name for name in names))]
    if len(set(everyone)) < len(everyone):
        raise BadInputError("Each site needs a name of its own.")
    if len(everyone) > MAX_SITES:
        raise BadInputError(f"A federation may have {MAX_SITES} sites.")


def _commented(site: Site) -> str:
    entries, values = [], site.values()
    for field in Site.model_fields.values():
        key, meaning = str(field.alias), " ".join(str(field.description).split())
        line = (
            tomli_w.dumps({key: values[key]}) if key in values else f"# {key} = {EXAMPLES[key]}\n"
        )
        comment = textwrap.fill(meaning, 100, initial_indent="# ", subsequent_indent="# ")
        entries.append(f"{comment}\n{line}")
    return "\n".join(entries)


def _write(folder: Path, command: str, files: dict[str, str]) -> None:
    unit = UNIT.read_text(encoding="utf-8").format(command=command, name=folder.name)
    with writing(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, text in (
        files | {"start.sh": START.format(command=command), UNIT.name: unit}
    ).items():
        write_text(folder / name, text)
    (folder / "start.sh").chmod(0o700)
