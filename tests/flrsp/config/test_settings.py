import tomllib

import pytest

from flrsp.config.files import read_words
from flrsp.config.schedule import learning_rate
from flrsp.config.settings import Settings
from flrsp.errors import BadInputError
from flrsp.experiments.runtime.bundle import flower_table
from tests.support.processes import ROOT


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("mask-rate=1", "mask-rate=1: .*less than 1"),
        ("mask-rate=50", "mask-rate=50: .*0.5 is half"),
        ("mask-rate=nan", "mask-rate=nan"),
        ("lr=abc", "lr=abc: .*number"),
        ("mask_rate=0.2", "Did you mean 'mask-rate'"),
        ("algorithm=fedsdg", "Did you mean 'fedsgd'"),
        ("rounds=2.5", "rounds=2.5"),
        ("rounds", "not KEY=VALUE"),
    ],
)
def test_bad_settings_are_refused_by_name(word, message):
    with pytest.raises(BadInputError, match=message):
        Settings.parse(read_words([word]))


def test_true_is_not_a_number():
    with pytest.raises(BadInputError, match="clients"):
        Settings.parse({"clients": True})


def test_words_override_a_file_whose_paths_start_at_its_folder(tmp_path):
    file = tmp_path / "run.toml"
    file.write_bytes('\ufeffrounds = 3\r\nseed = 1\r\ndataset = "my imáges"\r\n'.encode())
    settings = Settings.parse(read_words([str(file), "seed=2"]))
    assert (settings.rounds, settings.seed) == (3, 2)
    assert settings.dataset == str(tmp_path / "my imáges")


def test_a_mistyped_folder_is_not_taken_for_a_hub_id(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    assert read_words(["dataset=data/typo"])["dataset"] == str(tmp_path / "data/typo")
    assert read_words(["dataset=owner/name"])["dataset"] == "owner/name"


def test_the_flower_app_lists_every_key():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert project["tool"]["flwr"]["app"] == flower_table()


def test_the_docs_list_every_key():
    assert Settings.table() in (ROOT / "docs/settings.md").read_text()


def test_the_learning_rate_warms_up_then_falls_over_the_whole_run():
    settings = Settings.parse({"lr": 1, "rounds": 4})
    rates = [learning_rate(settings, r) for r in (1, 2, 3, 4)]
    assert rates == pytest.approx([1, 0.8536, 0.5, 0.1464], abs=1e-4)
    warm = settings.but({"warmup": 0.5, "schedule": "constant"})
    assert [learning_rate(warm, r, s, 2) for r in (1, 2) for s in (0, 1)] == [0.25, 0.5, 0.75, 1]


@pytest.mark.parametrize(("text", "message"), [("", "is empty"), ("seed =\xa01", r"line 1.*xa0")])
def test_a_file_that_cannot_be_meant_is_refused(tmp_path, text, message):
    (tmp_path / "run.toml").write_text(text)
    with pytest.raises(BadInputError, match=message):
        read_words([str(tmp_path / "run.toml")])
