"""The server's folder from `flrsp deploy`."""

from dataclasses import dataclass
from pathlib import Path

from flrsp.config.document import Document
from flrsp.storage.documents import read_document, write_document
from flrsp.storage.files import writing


class _Nodes(Document):
    names: dict[int, str]


@dataclass(frozen=True)
class ServerFolder:
    path: Path

    @property
    def key(self) -> Path:
        return self.path / "server.key"

    @property
    def certificate(self) -> Path:
        return self.path / "server.pem"

    @property
    def authority(self) -> Path:
        return self.path / "ca.crt"

    @property
    def log(self) -> Path:
        return self.path / "server.log"

    @property
    def last_run(self) -> Path:
        """A link to the folder of the run that was started last."""
        return self.path / "last-run"

    def note_run(self, run: Path) -> None:
        with writing(self.last_run):
            self.last_run.unlink(missing_ok=True)
            self.last_run.symlink_to(run)

    def site_keys(self) -> dict[str, Path]:
        return {file.stem: file for file in sorted(self.path.glob("*.pub"))}

    def nodes(self) -> dict[int, str]:
        """The site that each Flower node id stands for, by the key that it was registered with."""
        file = self.path / "nodes.json"
        return read_document(file, _Nodes).names if file.exists() else {}

    def write_nodes(self, names: dict[int, str]) -> None:
        write_document(self.path / "nodes.json", _Nodes(names=names))
