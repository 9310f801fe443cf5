"""A site's folder from `flrsp deploy`."""

from dataclasses import dataclass
from pathlib import Path

from flrsp.config.files import read_toml
from flrsp.config.job import Job
from flrsp.config.reading import BY_FOLDER
from flrsp.config.site import Site
from flrsp.errors import BadInputError
from flrsp.plugins import anchor_plugin
from flrsp.storage.files import writing

IDENTITY_DIGITS = 16
"""In a folder's name, so that a server cannot give two jobs one folder."""


@dataclass(frozen=True)
class SiteFolder:
    path: Path

    @property
    def config(self) -> Path:
        return self.path / "site.toml"

    @property
    def key(self) -> Path:
        return self.path / "node.key"

    @property
    def authority(self) -> Path:
        return self.path / "ca.crt"

    @property
    def secret(self) -> Path:
        return self.path / "secret.key"

    @property
    def receipts(self) -> Path:
        return self.path / "receipts.jsonl"

    @property
    def waiting(self) -> Path:
        """The job that the server last offered, until it is approved."""
        return self.path / "waiting.json"

    def site(self) -> Site:
        """The config, with paths that start at this folder made absolute."""
        if not self.config.exists():
            raise BadInputError(f"{self.path} has no site.toml. Give a site's folder.")
        site, root = Site.parse(read_toml(self.config)), self.path.absolute()
        labels = site.labels
        if labels and labels != BY_FOLDER:
            labels = str((root / Path(labels).expanduser()).resolve())
        return site.but(
            {
                "labels": labels,
                "data": str((root / Path(site.data).expanduser()).resolve()),
                "ledger": str((root / Path(site.ledger).expanduser()).resolve()),
                "plugins": [anchor_plugin(reference, root) for reference in site.plugins],
            }
        )

    def of_job(self, kind: str, job: Job) -> Path:
        """The job's folder under `jobs`, `models` or `kept`."""
        return self.path / kind / f"{job.run}-{job.identity[:IDENTITY_DIGITS]}"

    def make(self, kind: str, job: Job) -> Path:
        folder = self.of_job(kind, job)
        with writing(folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder
