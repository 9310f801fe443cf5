"""Users' own models, defences and attacks, and the examples of each."""

import json
import shutil

import numpy as np
import pytest

from flrsp.captures.files import list_rounds, read_broadcast, read_capture
from flrsp.config.files import read_words
from flrsp.errors import BadInputError, FlrspError
from flrsp.experiments.audit.check import check_update
from flrsp.experiments.audit.options import AuditOptions
from flrsp.experiments.audit.runs import audit_run
from flrsp.experiments.run.preparation import prepare
from flrsp.experiments.run.serving import serve_run
from flrsp.experiments.run.start import start_run
from flrsp.plugins import load_plugin
from flrsp.storage.run_folder import RunFolder
from tests.support.federations import LocalGrid, simulated_nodes, tiny, train, weights
from tests.support.processes import PLUGINS

OWN = {
    "model": f"{PLUGINS}/resnet20.py:resnet20",
    "model-args": "width=4",
    "defence": f"{PLUGINS}/signs.py:signs",
}
ATTACKS = """
import torch
from flrsp_app.api import InversionAttack, MembershipAttack

class Broken(InversionAttack):
    name = "broken"
    def reconstruct(self, target, work):
        return torch.zeros(3)

class ByPosition(MembershipAttack):
    name = "by-position"
    def score(self, target, candidates, work):
        return -torch.arange(len(candidates.images))
"""


@pytest.fixture(scope="module")
def own_run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("own"), OWN | {"capture-rounds": 1})


def test_the_example_model_is_a_resnet20():
    model = load_plugin("model", OWN["model"])()
    assert sum(parameter.numel() for parameter in model.parameters()) == 272_474


def test_a_run_trains_an_own_model_under_an_own_defence(own_run):
    assert weights(own_run)["13.weight"].shape == (10, 16)
    ((folder, files),) = list_rounds(own_run.captures).items()
    sent = read_broadcast(folder)
    first = sent.layout.view(read_capture(files[0], sent).update.dense(), "0.0.weight")
    assert len(np.unique(np.abs(first[first != 0]))) == 1


def test_a_job_holds_no_path():
    job = prepare(tiny(OWN)).job.to_json()
    assert "/" not in job
    assert len(job) < 1500
    assert json.loads(job)["version"] == 1


def test_an_audit_imports_the_model_only_when_it_is_named(own_run, tmp_path):
    options = AuditOptions.parse({"attacks": "span", "budget": 1, "updates": 1})
    with pytest.raises(BadInputError, match=r"model=resnet20\.py:resnet20"):
        audit_run(own_run, tmp_path, options)
    audit = audit_run(own_run, tmp_path, options, typed={"model": OWN["model"]})
    assert audit.findings[0].attempts


def test_a_message_cannot_make_a_client_import(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'marker')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    run = RunFolder(tmp_path / "run")
    prepared = start_run(tiny(), run)
    for reference in ("planted:run", f"{tmp_path}/planted.py:run"):
        vars(prepared.job)["training"] = prepared.job.training.but({"defence": reference})
        with pytest.raises(FlrspError, match="not named here"):
            serve_run(LocalGrid(simulated_nodes(3), run=run), run, prepared)
    assert not (tmp_path / "marker").exists()


def test_a_module_beside_the_user_is_found_with_its_package(tmp_path, monkeypatch):
    (tmp_path / "my_nets").mkdir()
    (tmp_path / "my_nets/__init__.py").touch()
    shutil.copy(PLUGINS / "resnet20.py", tmp_path / "my_nets/blocks.py")
    (tmp_path / "my_nets/zoo.py").write_text(
        "from .blocks import resnet20\nfixed = lambda: resnet20(10, 2)\nwide = lambda: resnet20(11)"
    )
    monkeypatch.chdir(tmp_path)
    fixed, wide = (read_words([f"model=my_nets.zoo:{name}"]) for name in ("fixed", "wide"))
    monkeypatch.chdir("/")
    assert prepare(tiny(fixed)).job.model.name == "zoo:fixed"
    with pytest.raises(BadInputError, match="the data has 10 classes"):
        prepare(tiny(wide))


def test_an_installed_factory_is_given_the_number_of_classes():
    assert prepare(tiny({"model": "torchvision.models:resnet18"})).model.fc.out_features == 10


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "nowhere.py:net"}, "there is no file"),
        ({"model": "no_such_module:net"}, "No module named"),
        ({"model": f"{PLUGINS}/resnet20.py:resnet21"}, "resnet21"),
        ({"model": "builtins:list"}, "not a Module"),
        ({"model": OWN["model"], "pretrained": True}, "Use initial-weights"),
        ({"defence": "signs"}, "module:name or file.py:name"),
    ],
)
def test_a_wrong_reference_is_refused_before_the_run_starts(changes, message):
    with pytest.raises(BadInputError, match=message):
        prepare(tiny(changes))


def checked(tmp_path, attack, changes):
    (tmp_path / "mine.py").write_text(ATTACKS)
    options = AuditOptions.parse({"attacks": attack.format(mine=tmp_path / "mine.py")})
    check_update(tiny({"clients": 1} | changes), tmp_path / "audit", options)
    return json.loads((tmp_path / "audit/audit.json").read_text())


def test_an_attack_that_gives_nonsense_is_inconclusive(tmp_path):
    result = checked(tmp_path, "{mine}:Broken", {})
    assert result["verdict"] == "inconclusive"
    assert "shape" in result["reason"]


@pytest.mark.parametrize(
    ("attack", "verdict"), [("whitened", "leaks"), ("{mine}:ByPosition", "inconclusive")]
)
def test_membership_scores_reach_the_verdict_and_the_order_tells_nothing(tmp_path, attack, verdict):
    few = {"algorithm": "fedsgd", "batch-size": 16, "max-test": 400, "augment": "none"}
    result = checked(tmp_path, attack, few | {"model": "test_vit", "image-size": 32})
    (row,) = result["membership"]
    assert result["verdict"] == verdict
    assert (row["auc"] > 0.65) == row["leaks"] == (verdict == "leaks")
