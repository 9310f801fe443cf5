"""The folders that `flrsp deploy` writes: one for the server and one for each site."""

from pathlib import Path
from typing import Annotated, Self

import tomli_w
from pydantic import Field

from flrsp.config.files import read_toml
from flrsp.config.key_values import Count, KeyValues
from flrsp.config.site import Site
from flrsp.errors import BadInputError, require_version
from flrsp.storage.files import require_unused, write_text, writing

VERSION = 1
Port = Annotated[Count, Field(le=65535)]
START = '#!/bin/sh\nexec flrsp {command} "$(dirname "$0")"\n'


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


def write_kit(out: Path, address: Address, names: list[str]) -> None:
    from flrsp.experiments.deployment.credentials import certificates, node_key

    sites = [
        Site.parse({"name": name, "data": "images", "ledger": "dp-ledger.json"}) for name in names
    ]
    if len({name.lower() for name in names}) < len(names):
        raise BadInputError("Each --site needs a name of its own.")
    if address.port == address.control_port:
        raise BadInputError("--port and --control-port must differ.")
    require_unused(out)
    authority, certificate, key = certificates(address.host)
    common = {"ca.crt": authority, "address.toml": tomli_w.dumps(address.values())}
    server = {
        "server.pem": certificate,
        "server.key": key,
        "start.sh": START.format(command="serve"),
    }
    for site in sites:
        private, server[f"{site.name}.pub"] = node_key()
        own = {
            "node.key": private,
            "site.toml": _commented(site),
            "start.sh": START.format(command="join"),
        }
        _write(out / "sites" / site.name, common | own)
    _write(out / "server", common | server)


def _commented(site: Site) -> str:
    lines = []
    for name, field in Site.model_fields.items():
        value = getattr(site, name)
        line = tomli_w.dumps({str(field.alias): 8.0 if value is None else value})
        lines.append(f"# {field.description}\n{'# ' * (value is None)}{line}")
    return "\n".join(lines)


def _write(folder: Path, files: dict[str, str]) -> None:
    with writing(folder):
        folder.mkdir(mode=0o700, parents=True)
    for name, text in files.items():
        write_text(folder / name, text)
    (folder / "start.sh").chmod(0o700)
