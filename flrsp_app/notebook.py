"""`run`, `audit` and `study` for notebooks. They do what the commands do, in the same folders."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from flrsp.config.files import anchored
from flrsp.config.settings import Settings
from flrsp.errors import BadInputError, FlrspError
from flrsp.experiments.audit.options import AuditOptions
from flrsp.experiments.audit.runs import audit_run
from flrsp.experiments.audit.saved import require_free
from flrsp.experiments.run.simulator import Simulator
from flrsp.experiments.run.start import start_run
from flrsp.experiments.study.grid import read_study
from flrsp.experiments.study.runner import run_study
from flrsp.model.names import require_known_model
from flrsp.storage.run_folder import RunFolder
from flrsp_app.results import AuditResult, RunResult, StudyResult

Folder = str | PathLike[str]


def run(out: Folder, **settings: Any) -> RunResult:
    """Simulate a federation. Settings are those of `flrsp run`, with `_` for `-`."""
    parsed, folder = Settings.parse(_as_typed(settings)), RunFolder(_absolute(out))
    require_known_model(parsed.model)
    if parsed.on_sites:
        raise BadInputError("To train on sites, use `flrsp run --server FOLDER`.")
    folder.require_unused()
    with closing(Simulator(parsed)) as simulator:
        start_run(parsed, folder)
        simulator.train(folder)
    return RunResult(folder.path)


def audit(run: RunResult | Folder, out: Folder, **options: Any) -> AuditResult:
    """Attack a run's captures. It takes an audit's options, and the words of `flrsp audit`."""
    folder = RunFolder(run.path if isinstance(run, RunResult) else _absolute(run))
    typed = _as_typed(options)
    chosen = {key: typed.pop(key) for key in AuditOptions.all_keys() if key in typed}
    parsed, path = AuditOptions.parse(chosen), _absolute(out)
    require_free(path)
    audit_run(folder, path, parsed, typed=typed)
    return AuditResult(path)


def study(
    name: Folder, out: Folder, parts: Sequence[str] = (), jobs: int = 1, **overrides: Any
) -> StudyResult:
    """Run a preset or a study's file. Finished cells in `out` are skipped."""
    if jobs < 1:
        raise BadInputError(f"jobs={jobs} must be at least 1.")
    only = [parts] if isinstance(parts, str) else parts
    cells = read_study(fspath(name), _as_typed(overrides), only)
    if failures := run_study(cells, _absolute(out), jobs, lambda done, total, text: None):
        raise FlrspError("\n".join([f"{len(failures)} cell(s) failed.", *failures]))
    return StudyResult(_absolute(out))


def _absolute(folder: Folder) -> Path:
    return Path(folder).expanduser().resolve()


def _as_typed(keywords: Mapping[str, Any]) -> dict[str, Any]:
    values = {
        key.replace("_", "-"): fspath(value) if isinstance(value, PathLike) else value
        for key, value in keywords.items()
    }
    return anchored(values, Path.cwd())
