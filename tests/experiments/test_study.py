import csv
import json
import shutil

import pytest

from flrsp.config.settings import Settings
from flrsp.errors import BadInputError
from flrsp.experiments.study.grid import PRESETS, read_study
from flrsp.experiments.study.identity import cell_id
from tests.support.processes import PLUGINS, flrsp

STUDY = """
settings = { algorithm = "fedsgd", batch-size = 1, clients = 1, rounds = 1, max-test = 8 }

[[part]]
name = "vit"
settings = { model = "vit_tiny_patch16_224", model-args = "depth=2", image-size = 48 }
audit = { attacks = "april", budget = 6 }
grid.variant = [{ name = "=1+1", mask-rate = 0 }, { name = "<b>x</b>", frozen = "no_such_tensor" }]

[[part]]
name = "plug-ins"
settings = { model = "plugins/resnet20.py:resnet20", model-args = { width = 4 } }
audit = { attacks = ["plugins/leakage.py:DeepLeakage"], budget = 2 }
grid.own = [{ name = "a", defence = "plugins/signs.py:signs", top-k = 0.5, bits = 8, noise = 0.1 }]
"""


@pytest.mark.parametrize("preset", [file.stem for file in PRESETS.glob("*.toml")])
def test_presets_are_valid(preset):
    assert len(read_study(preset, {})) > 1


def test_parts_inherit_and_words_override(tmp_path):
    file = tmp_path / "study.toml"
    file.write_text(
        "seeds = [1, 2]\n[settings]\nrounds = 3\nlr = 1\n"
        '[[part]]\nname = "a"\ngrid.mask-rate = [0, 0.5]\n[[part]]\nname = "b"\nsettings.rounds = 4'
    )
    cells = read_study(str(file), {"lr": "2"})
    got = [(c.part, c.settings.mask_rate, c.settings.seed, c.settings.rounds) for c in cells]
    assert got == [("a", r, s, 3) for r in (0, 0.5) for s in (1, 2)] + [
        ("b", 0.5, s, 4) for s in (1, 2)
    ]
    assert {cell.settings.lr for cell in cells} == {2}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grid.mask-rate = [0, 50]", "mask-rate=50"),
        ("grid.maskrate = [0]", "Did you mean 'mask-rate'"),
        ("seeds = [1, 1]", "twice"),
        ("grid.lr = [1]\ngrid.kind = [{ lr = 2 }]", "both lr and kind set lr"),
        ("grid.kind = [{ name = 'a' }, { name = 'a', lr = 2 }]", "two points called a"),
        ("tune = 'lr'", "tune must name an axis"),
        ("tune = 'lr'\ngrid.lr = [1, 2]", "tune needs validation"),
        ("baseline = 'plain'\ngrid.lr = [1, 2]", "'plain' is on 0"),
        ("seed = [1]", "Did you mean 'seeds'"),
        (f"grid.rounds = {list(range(1, 200))}\ngrid.clients = {list(range(1, 200))}", "39,601"),
    ],
)
def test_a_bad_study_is_refused_before_it_starts(tmp_path, text, message):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(BadInputError, match=message):
        read_study(str(tmp_path / "study.toml"), {})


@pytest.mark.parametrize("override", [{"mask-rate": 0.5}, {"seed": 7}, {"frozen": "head"}])
def test_an_override_that_would_falsify_a_label_is_refused(override):
    with pytest.raises(BadInputError, match="cannot be overridden"):
        read_study("claims", override)


def test_a_new_setting_renames_no_cell_until_it_is_used():
    class Later(Settings):
        novelty: int = 3

    assert cell_id(Later(), None, False) == cell_id(Settings(), None, False)
    assert cell_id(Later(novelty=4), None, False) != cell_id(Settings(), None, False)


def test_an_edited_plugin_makes_a_new_cell(tmp_path):
    settings, ids = Settings.parse({"defence": f"{tmp_path}/mine.py:keep"}), set()
    for comment in "ab":
        (tmp_path / "mine.py").write_text(f"def keep(draft, generator): return draft # {comment}")
        ids.add(cell_id(settings, None, False))
    assert len(ids) == 2


@pytest.fixture(scope="module")
def studied(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    shutil.copytree(PLUGINS, folder / "plugins")
    (folder / "study.toml").write_text(STUDY)
    output = flrsp("study", folder / "study.toml", "--out", folder / "out", code=1)
    assert "no_such_tensor" in output
    with (folder / "out/results.csv").open() as file:
        return folder, list(csv.DictReader(file))


@pytest.mark.flower
def test_a_study_runs_and_audits_with_all_three_examples(studied):
    folder, (*_, row) = studied
    audit = json.loads((folder / "out/cells" / row["id"] / "audit/audit.json").read_text())
    assert [result["attack"] for result in audit["results"]] == ["deep-leakage"]


@pytest.mark.flower
def test_a_study_survives_a_failed_cell_and_skips_finished_ones(studied):
    folder, (good, bad, _) = studied
    assert (good["status"], good["verdict"], bad["status"]) == ("done", "leaks", "failed")
    assert 0 <= float(good["accuracy"]) <= 1
    page = (folder / "out/report.html").read_text()
    assert "&lt;b&gt;x" in page
    assert "Accuracy against leakage" in page
    finished = folder / "out/cells" / good["id"] / "audit/audit.json"
    written = finished.stat().st_mtime_ns
    (folder / "study.toml").write_text(STUDY.replace('"vit"', '"=1+1"'))
    flrsp("study", folder / "study.toml", "--out", folder / "out", code=1)
    assert finished.stat().st_mtime_ns == written
    assert "\n'=1+1," in (folder / "out/results.csv").read_text()
