"""Everything that release 0.1.0 stored still opens, resumes and audits."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import tomli_w
import torch
from PIL import Image
from safetensors.torch import load_file

from flrsp.attacks import registry
from flrsp.attacks.inversion.span.attack import Span
from flrsp.clients.site.ledger import Ledger, charge_round
from flrsp.config.files import read_toml
from flrsp.config.site import Site
from flrsp.errors import BadInputError
from flrsp.experiments.audit.options import AuditOptions
from flrsp.experiments.audit.result_file import AuditFile
from flrsp.experiments.audit.runs import audit_run
from flrsp.experiments.run.preparation import prepare
from flrsp.experiments.run.report import write_run_report
from flrsp.experiments.run.start import start_run
from flrsp.experiments.study.grid import read_study
from flrsp.experiments.study.runner import run_study
from flrsp.storage.documents import read_document
from flrsp.storage.run_folder import RunFolder
from flrsp.storage.site_folder import SiteFolder
from flrsp.storage.tensor_files import digest
from tests.support.datasets import put, stripes
from tests.support.federations import assert_same_model, resume, tiny, train, weights
from tests.support.fixtures import FIXTURES, unpack_version_1
from tests.support.other_apps import DESCRIBED, write_photos
from tests.support.processes import flrsp
from tests.support.sites import TRUSTING, LocalSites, set_policy
from tests.support.updates import photos

SPAN = AuditOptions.parse({"attacks": "span", "budget": 2, "updates": 1, "example": False})


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    return unpack_version_1(tmp_path_factory.mktemp("released"))


@pytest.fixture
def stored(unpacked, tmp_path):
    return shutil.copytree(unpacked, tmp_path / "stored")


def test_a_stopped_run_resumes_to_the_releases_model(stored):
    """Other processors round differently, and AdamW can turn that into a whole step."""
    got, expected = weights(resume(stored / "stopped")), stored / "stopped-continued.safetensors"
    misses = [(got[name] - tensor).flatten().abs() for name, tensor in load_file(expected).items()]
    assert (torch.cat(misses) > 1e-4).float().mean() < 0.01


def test_a_stopped_dp_run_keeps_its_accounting(stored):
    run = RunFolder(stored / "stopped-dp")
    settings = run.settings_file.read_text()
    run.settings_file.write_text(settings.replace("dp-epsilon = 4.0", ""))
    with pytest.raises(BadInputError, match="dp-epsilon"):
        resume(run.path)
    run.settings_file.write_text(settings)
    rows = resume(run.path).metrics()[0]
    assert [row["clients"] for row in rows] == [3, 0, 3]
    assert 3.95 < rows[-1]["epsilon"] <= 4


def test_a_finished_run_reports_audits_and_starts_another(stored):
    run = RunFolder(stored / "finished")
    write_run_report(run)
    assert "test accuracy" in run.report.read_text()
    (finding,) = audit_run(run, stored / "again", SPAN).findings
    assert not finding.problem
    assert all(attempt.score for attempt in finding.attempts)
    started = prepare(tiny({"initial-weights": str(run.model)})).model
    torch.testing.assert_close(started.state_dict(), weights(run))


@pytest.mark.parametrize("kind", ["dense", "masked"])
def test_another_apps_captures_audit(stored, kind, monkeypatch):
    monkeypatch.setattr(registry, "ATTACKS", [Span(restarts=0)])  # bounded by steps, not by time
    folders = {
        "originals": write_photos(stored / "originals", photos(16)[:2]),
        "strangers": write_photos(stored / "strangers", photos(16)),
    }
    options = SPAN.but({"budget": 1e6, "attacks": ""})
    captures = RunFolder(stored / "other-app" / kind)
    assert (
        audit_run(captures, stored / "out", options, typed=DESCRIBED | folders).verdict == "leaks"
    )


def test_an_audit_reads_whole(stored):
    file = stored / "audit/audit.json"
    again = json.loads(read_document(file, AuditFile).to_json())
    for key, value in json.loads(file.read_text()).items():
        if isinstance(value, list):  # of rows, which may have gained columns
            for old, new in zip(value, again[key], strict=True):
                assert old.items() <= new.items()
        else:
            assert again[key] == value


def test_a_studys_cells_keep_their_identity_and_their_results(stored):
    def table():
        with (stored / "study/results.csv").open() as file:
            return list(csv.DictReader(file))

    before, started = table(), []
    cells = read_study(str(stored / "study.toml"), {})
    assert [cell.id for cell in cells] == [row["id"] for row in before]
    assert not run_study(cells, stored / "study", 1, lambda done, total, text: started.append(text))
    assert not any(started)
    for old, new in zip(before, table(), strict=True):
        assert old.items() <= new.items()


def test_a_cut_audit_of_a_cell_gets_a_message(stored):
    (file,) = stored.glob("study/cells/*/audit/audit.json")
    file.write_text(file.read_text()[:200])
    with pytest.raises(BadInputError, match=r"audit.json is cut off.*Delete it"):
        run_study(read_study(str(stored / "study.toml"), {}), stored / "study", 1, print)


def test_a_ledger_goes_on_from_what_was_spent(stored):
    file = stored / "dp-ledger.json"
    before = read_document(file, Ledger)
    site = Site.parse({"name": "north", "data": "images", "dp-budget": 8, "ledger": str(file)})
    charge_round(site, tiny({"dp-epsilon": 1}), 20)
    after = read_document(file, Ledger)
    assert after.history[:-1] == before.history
    assert 4 < before.epsilon < after.epsilon


def test_a_kits_site_keeps_its_policy_and_gets_the_safe_defaults(stored):
    """tests/flrsp_app/test_deploy.py trains with this kit."""
    site = SiteFolder(stored / "kit/sites/north").site()
    assert (site.min_images, site.approval, site.allow_unsealed) == (2048, "manual", False)


def test_a_deployed_run_resumes_unsealed(stored, tmp_path):
    """The stopped run, made into one that release 0.1.0 had started on sites."""
    run, sites = RunFolder(stored / "stopped"), LocalSites(tmp_path)
    facts, settings = json.loads(run.facts_file.read_text()), read_toml(run.settings_file)
    kept = ("version", "classes", "model", "shared_values")
    run.facts_file.write_text(json.dumps({key: facts[key] for key in kept}))
    run.settings_file.write_text(
        tomli_w.dumps(settings | {"dataset": "sites", "classes": facts["classes"]})
    )
    for folder in sites.folders.values():
        set_policy(folder, TRUSTING | {"allow-unsealed": True})
    assert [row["round"] for row in sites.resume(run).metrics()[0]] == [1, 2, 3]
    assert run.model.exists()


def platform():
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    cpu = {key.strip(): value.strip() for key, _, value in lines}
    return {
        "torch": torch.__version__,
        "timm": timm.__version__,
        "threads": torch.get_num_threads(),
        "cpu": [cpu.get(key) for key in ("vendor_id", "cpu family", "model")],
    }


@pytest.mark.flower
@pytest.mark.recorded
def test_the_default_run_gives_the_recorded_model(tmp_path):
    recorded = json.loads((FIXTURES / "default-model.json").read_text())
    if platform() != recorded["platform"] or torch.cuda.is_available():
        pytest.skip("the digest holds on the platform that recorded it")
    flrsp("run", "--out", tmp_path)
    tensors = weights(RunFolder(tmp_path))
    assert digest(*(tensors[name].numpy() for name in sorted(tensors))) == recorded["sha256"]


def test_a_run_on_deep_images_beside_a_table_resumes_as_the_release_read_them(tmp_path):
    files = put(tmp_path / "scans", "{name}/{n}.png")
    for number, (file, _) in enumerate(files):
        Image.fromarray(np.uint16(60000 * stripes(number // 5, number))).save(file)
    (tmp_path / "scans/other.csv").write_text("file,label\n0.png,x\n1.png,y\n")
    as_then = {"dataset": str(tmp_path / "scans"), "labels": "folders", "pixel-range": "0,65535"}
    whole, old = train(tmp_path / "whole", as_then), RunFolder(tmp_path / "old")
    start_run(tiny(as_then), old)
    facts = json.loads(old.facts_file.read_text()) | {"job": None, "started_with": None}
    del facts["model"]["reading"]
    old.facts_file.write_text(json.dumps(facts))
    old.write_settings(old.settings().but({"labels": "", "pixel-range": ""}))
    assert_same_model(resume(old.path), whole)
