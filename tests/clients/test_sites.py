"""Real sites' logic and the server's, in this process."""

import shutil

import numpy as np
import pytest
import torch
from flwr.app import Error, Message
from flwr.common.constant import ErrorCode
from PIL import Image

from flrsp.clients.site import approval
from flrsp.clients.site.images import holdings_at
from flrsp.clients.site.job_record import all_records
from flrsp.errors import FlrspError
from flrsp.experiments.audit.options import AuditOptions
from flrsp.experiments.audit.runs import audit_run
from flrsp.experiments.deployment.status import status_of
from flrsp.experiments.run.opening import open_sealed
from flrsp.experiments.run.serving import serve_run
from flrsp.messages import sealed_reply
from flrsp.sealing import history
from flrsp.sealing.secret import Secret
from flrsp.storage.run_folder import RunFolder
from flrsp.storage.tensor_files import digest
from flrsp.strategies import roster
from flrsp.updates import wire
from tests.support.federations import DEVICES, stop_in_round, train, weights
from tests.support.sites import TRUSTING, LocalSites, model_at, receipts, set_policy

SKEWED = {"dirichlet-alpha": 0.3}
UNSEALED = {"allow-unsealed": True}


@pytest.fixture
def sites(tmp_path, monkeypatch):
    monkeypatch.setattr(roster, "ASK_AGAIN_SECONDS", 0)
    return LocalSites(tmp_path, changes=SKEWED)


def assert_one_model(sites, names="012"):
    first, *others = (model_at(sites.folders[name]) for name in names)
    for other in others:
        torch.testing.assert_close(other, first, rtol=0, atol=0, check_stride=False)
    return first


@pytest.mark.parametrize("device", DEVICES)
def test_the_model_ends_at_the_sites_and_not_at_the_server(sites, tmp_path, device):
    set_policy(sites.folders["1"], TRUSTING | {"device": device})
    run = sites.train({"capture-rounds": 1})
    model = assert_one_model(sites)
    assert len({file.read_bytes() for file in sites.root.rglob("models/*/model.safetensors")}) == 1
    assert not any(path.exists() for path in (run.model, run.checkpoint, run.secret, run.truth))
    open_sealed(run, sites.folders["0"].secret, tmp_path / "opened", [])
    torch.testing.assert_close(weights(RunFolder(tmp_path / "opened")), model, rtol=0, atol=0)
    last = run.metrics()[0][-1]
    counts = [own["num-examples"] for own in last["sites"].values()]
    accuracies = [own["accuracy"] for own in last["sites"].values()]
    assert (list(last["sites"]), sum(counts)) == (list("012"), 20)
    assert last["accuracy"] == pytest.approx(np.average(accuracies, weights=counts))
    assert "Accuracy at each site" in run.report.read_text()


def test_sites_that_lack_classes_get_the_simulations_model(sites, tmp_path):
    """With one whole batch and nothing withheld, their own draws make no difference."""
    certain = {"mask-rate": 0, "augment": "none", "batch-size": 60, "optimizer": "sgd", "rounds": 1}
    for folder in sites.folders.values():
        set_policy(folder, TRUSTING | {"min-mask-rate": 0})
    assert len(list((sites.folders["0"].path / "images/train").iterdir())) < 10
    sites.train(certain)
    expected = weights(train(tmp_path / "simulated", certain | SKEWED))
    torch.testing.assert_close(assert_one_model(sites), expected, atol=1e-4, rtol=1e-3)


def test_an_unsealed_run_leaves_the_model_on_both_sides_and_can_use_the_servers_images(sites):
    for folder in sites.folders.values():
        set_policy(folder, TRUSTING | UNSEALED)
    run = sites.train({"sealed": False, "test-data": str(sites.folders["0"].path / "images/test")})
    assert round(run.metrics()[0][-1]["accuracy"] * 7, 6).is_integer()
    torch.testing.assert_close(assert_one_model(sites), weights(run), rtol=0, atol=0)
    assert [receipt["readable"] for receipt in receipts(sites.folders["1"], "scores")] == [{}]


def test_a_site_draws_its_own_randomness(sites):
    masks = []

    def note(reply, client, server_round):
        masks.append(wire.decode_update(reply.content).mask())
        return reply

    set_policy(sites.folders["0"], TRUSTING | UNSEALED)
    for _ in range(2):
        sites.train({"sealed": False, "sites": "0", "clients": 1, "rounds": 1}, note)
    assert np.mean(masks[0] == masks[1]) == pytest.approx(0.5, abs=0.01)


def test_the_server_says_whom_it_waits_for_and_goes_on_once_they_approve(sites, monkeypatch):
    folder, told = sites.folders["1"], []
    set_policy(folder, {"min-images": 2})
    write_waiting = RunFolder.write_waiting

    def the_owner_approves(run, causes):
        write_waiting(run, causes)
        if "approve" in causes.get("1", ""):
            told.append(approval.in_plain_words(folder.site(), approval.waiting_job(folder)))
            assert [set(r["readable"]) for r in receipts(folder)] == [{"introduction"}]
            assert '"examples": 0' in receipts(folder)[0]["readable"]["introduction"]
            approval.decide(folder, approval.waiting_job(folder), "approved")

    monkeypatch.setattr(RunFolder, "write_waiting", the_owner_approves)
    with pytest.raises(KeyboardInterrupt):
        sites.train({"capture-rounds": 1}, stop_in_round(2))
    run = sites.resume(RunFolder(sites.root / "run-0"))
    assert [row["clients"] for row in run.metrics()[0]] == [3, 3]
    (words,) = told
    assert "cannot read" in words["Readers"]
    assert "[1]" in words["Stored"]


def test_a_site_that_declines_or_has_another_secret_is_named_and_the_rest_go_on(tmp_path):
    sites = LocalSites(tmp_path, "0123")
    run, prepared = sites.start()
    approval.decide(sites.folders["1"], prepared.job, "declined")
    Secret.new().write(sites.folders["2"].secret)
    serve_run(sites.grid(), run, prepared, sites.server)
    for row in run.metrics()[0]:
        assert row["clients"] == 2
        assert "declined" in row["left_out"]["1"]
        assert "secret.key is not that of the other sites" in row["left_out"]["2"]


@pytest.mark.parametrize("algorithm", ["fedavg", "fedsgd"])
def test_sites_that_miss_rounds_or_lose_their_state_end_with_the_same_model(
    sites, monkeypatch, algorithm
):
    monkeypatch.setattr(history, "SUMS_KEPT", 2)

    def faults(reply, client, server_round):
        if (server_round, client) == (1, 0):
            sites.offline.add("2")
        if (server_round, client) == (3, 1):
            sites.restart("1")
        if (server_round, client) == (5, 0):
            sites.offline.clear()
            sites.restart("2")
            shutil.rmtree(sites.folders["2"].path / "jobs")
        return reply

    changes = {"rounds": 6, "algorithm": algorithm, "batch-size": 4, "eval-every": 6}
    with pytest.raises(KeyboardInterrupt):  # a resume waits for everyone, so that 2 is back in time
        sites.train(changes, lambda *sent: stop_in_round(6)(faults(*sent), *sent[1:]))
    rows = sites.resume(RunFolder(sites.root / "run-0")).metrics()[0]
    assert [row["clients"] for row in rows] == [3, 2, 2, 2, 2, 3]
    assert rows[2]["left_out"] == {"2": "it is not connected"}
    assert_one_model(sites)


def test_a_round_that_a_restart_spoils_is_asked_again_and_answered_with_the_same_bytes(sites):
    gone = []

    def restarting(reply, client, server_round):
        if client == 1 and not gone:
            gone.append(sites.restart("1"))
            return Message(error=Error(ErrorCode.NODE_UNAVAILABLE, ""), metadata=reply.metadata)
        return reply

    run = sites.train({"quorum": 3, "rounds": 1}, restarting)
    assert run.metrics()[0][0]["clients"] == 3
    for folder in sites.folders.values():
        first, second = receipts(folder, "update")
        assert (first["sha256"], first["readable"]) == (second["sha256"], second["readable"])


def test_a_dp_round_that_was_cut_off_is_resent_and_spent_once(sites):
    with pytest.raises(KeyboardInterrupt):
        sites.train({"dp-epsilon": 8, "rounds": 3}, stop_in_round(2))
    run = sites.resume(RunFolder(sites.root / "run-0"))
    assert [row["clients"] for row in run.metrics()[0]] == [3, 3, 3]
    assert not {"accuracy", "loss", "train_loss", "sites"} & set(run.metrics()[0][-1])
    assert "Test accuracy" not in run.report.read_text()
    for folder in sites.folders.values():
        status = "\n".join(status_of_site(folder))
        assert "epsilon 7.9" in status or "epsilon 8.00" in status
        assert "Accuracy on this site's test images" in status
        assert not any(receipt["readable"] for receipt in receipts(folder, "scores"))
        assert '"side": 0' in receipts(folder, "introduction")[0]["readable"]["introduction"]


def status_of_site(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("flrsp.experiments.deployment.status.contact_problem", lambda *given: "")
        return list(status_of(folder.path))


def test_receipts_match_what_arrived(sites):
    arrived = []

    def note(reply, client, server_round):
        if client == 0:
            arrived.append(reply.content[sealed_reply.RECORD][sealed_reply.WORDS].data)
        return reply

    sites.train(tamper=note)
    folder = sites.folders["0"]
    job = all_records(folder)[0].job.run
    assert [row["what"] for row in receipts(folder)] == ["introduction"] + ["update", "scores"] * 2
    for number, (receipt, data) in enumerate(zip(receipts(folder, "update"), arrived, strict=True)):
        assert (receipt["job"], receipt["round"], receipt["sealed"]) == (job, number + 1, True)
        assert (receipt["bytes"], receipt["sha256"]) == (len(data), digest(data))


def test_a_site_audits_a_kept_update_against_its_own_images(sites, tmp_path):
    folder = sites.folders["0"]
    set_policy(folder, TRUSTING | {"min-images": 1, "keep-rounds": [1]})
    vit = {"model": "vit_tiny_patch16_224", "image-size": 96, "model-args": "depth=2"}
    one_image = {"algorithm": "fedsgd", "batch-size": 1, "rounds": 1, "mask-rate": 0.2}
    sites.train(vit | one_image | {"sites": "0", "clients": 1})
    (kept,) = folder.path.glob("kept/*")
    options = AuditOptions.parse({"attacks": "april", "budget": 4})
    assert audit_run(RunFolder(kept), tmp_path / "audit", options).verdict == "leaks"


def test_a_sites_file_names_stay_with_it(sites):
    classes = sites.folders["1"].path / "images/train"
    for number in range(100):  # a few would only be left out
        next(classes.iterdir()).joinpath(f"patient-{number}.png").write_text("cut off")
    run = sites.train()
    assert run.metrics()[0][0]["clients"] == 2
    assert "patient" not in run.metrics_file.read_text()


@pytest.mark.parametrize("changes", [{}, {"dp-epsilon": 4}])
def test_a_sealed_run_that_diverges_fails(sites, changes):
    with pytest.raises(FlrspError, match="learning rate too high"):
        sites.train(changes | {"algorithm": "fedsgd", "batch-size": 2, "lr": 1e30})


def test_one_more_image_moves_no_other_and_changes_no_resolution(sites, tmp_path):
    images = tmp_path / "flat"
    shutil.copytree(sites.folders["0"].path / "images/train", images)
    site = sites.folders["0"].site().but({"data": str(images)})
    job = sites.start({"dp-epsilon": 4, "image-size": 48})[1].job

    def pictures():
        own = holdings_at(site, job)
        return [{x.tobytes() for x in own.dataset.images[i]} for i in (own.train, own.dataset.test)]

    before = pictures()
    Image.new("RGB", (200, 200), "red").save(next(images.iterdir()) / "0.png")
    assert all(before)
    assert sorted(len(new ^ old) for new, old in zip(pictures(), before, strict=True)) == [0, 1]
