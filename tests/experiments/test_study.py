import csv

import pytest

from flrsp.errors import BadInputError
from flrsp.experiments.study.grid import PRESETS, read_study
from tests.support.processes import flrsp

STUDY = """
[settings]
model = "vit_tiny_patch16_224"
image-size = 48
algorithm = "fedsgd"
batch-size = 1
clients = 1
rounds = 1
max-test = 8
[audit]
attacks = "april"
budget = 6
[grid]
variant = [{ name = "=1+1", mask-rate = 0 }, { name = "<b>x</b>", frozen = "no_such_tensor" }]
"""


@pytest.mark.parametrize("preset", [file.stem for file in PRESETS.glob("*.toml")])
def test_presets_are_valid(preset):
    assert len(read_study(preset, {})) > 10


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
        ("seed = [1]", "Did you mean 'seeds'"),
        (f"grid.rounds = {list(range(1, 200))}\ngrid.clients = {list(range(1, 200))}", "39,601"),
    ],
)
def test_a_bad_study_is_refused_before_it_starts(tmp_path, text, message):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(BadInputError, match=message):
        read_study(str(tmp_path / "study.toml"), {})


@pytest.mark.flower
def test_a_study_survives_a_failed_cell_and_skips_finished_ones(tmp_path):
    (tmp_path / "study.toml").write_text(STUDY)
    command = ["study", tmp_path / "study.toml", "--out", tmp_path / "out"]
    assert "no_such_tensor" in flrsp(*command, code=1)
    with (tmp_path / "out/results.csv").open() as file:
        good, bad = csv.DictReader(file)
    assert (good["status"], good["verdict"], bad["status"]) == ("done", "leaks", "failed")
    assert 0 <= float(good["accuracy"]) <= 1
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;b&gt;x" in page
    assert "Accuracy against leakage" in page
    finished = tmp_path / "out/cells" / good["id"] / "audit/audit.json"
    written = finished.stat().st_mtime_ns
    (tmp_path / "study.toml").write_text("name = '=1+1'\n" + STUDY)
    flrsp(*command, code=1)
    assert finished.stat().st_mtime_ns == written
    assert "\n'=1+1," in (tmp_path / "out/results.csv").read_text()
