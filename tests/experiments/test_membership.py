"""Telling who was in an update, and how sure the audit is of it."""

import json

import numpy as np
import pytest
import torch

from flrsp.clients.training import dp
from flrsp.experiments.audit.membership import Candidate, ranking_of
from flrsp.experiments.audit.options import AuditOptions
from flrsp.experiments.audit.ranking import rank
from flrsp.experiments.audit.runs import audit_run
from tests.support.federations import train
from tests.support.other_apps import write_photos

ONLY_MEMBERSHIP = AuditOptions.parse({"attacks": "whitened", "updates": 1, "example": False})
RUN = {
    "model": "tests.support.updates:strided",
    "clients": 2,
    "max-train": 240,
    "batch-size": 120,
    "algorithm": "fedsgd",
    "augment": "none",
}


def test_the_figures_are_those_counted_by_hand():
    others, members = np.arange(200.0), np.array([-1, 99.5, 198.5, 500])
    ranking = rank(members, others)
    assert ranking.auc == (0 + 100 + 199 + 200) / 800
    assert ranking.found_at_1pct == 2 / 4


def test_the_intervals_cover_the_truth_and_chance_seldom_leaks():
    """Members are one deviation above the others: an AUC of 0.760, and 9.2% found."""
    generator = np.random.default_rng(0)
    shifted = [rank(generator.normal(1, 1, 300), generator.normal(0, 1, 300)) for _ in range(100)]
    assert sum(r.auc_interval[0] <= 0.760 <= r.auc_interval[1] for r in shifted) >= 90
    assert sum(r.found_interval[0] <= 0.092 <= r.found_interval[1] for r in shifted) >= 90
    assert all(ranking.leaks for ranking in shifted)
    alike = [rank(*generator.normal(size=(2, 300))) for _ in range(100)]
    assert sum(ranking.leaks for ranking in alike) <= 1


def test_a_few_exposed_members_leak_and_equal_scores_do_not():
    members, others = np.random.default_rng(0).normal(size=(2, 500))
    members[:40] += 10
    members[40:] -= 0.15
    ranking = rank(members, others)
    assert (ranking.leaks, round(ranking.auc, 1)) == (True, 0.5)
    assert not rank(np.zeros(500), np.zeros(500)).leaks


@pytest.mark.parametrize("epsilon", [0.5, 1, 2])
def test_the_bound_on_epsilon_is_near_but_below_that_of_laplace_noise(epsilon):
    noises = np.random.default_rng(0).laplace(scale=1 / epsilon, size=(40, 2, 500))
    bounds = np.array([rank(1 + one, other).epsilon_at_least for one, other in noises])
    assert (bounds > epsilon).sum() <= 2
    assert np.median(bounds) > 0.4 * epsilon


@pytest.mark.parametrize(
    ("count", "shift", "doubtful"), [(500, 0, False), (500, 0.025, True), (100, 0, True)]
)
def test_a_ranking_that_shows_nothing_may_still_hide_a_leak(count, shift, doubtful):
    others = np.linspace(0, 1, count)
    ranking = rank(others + shift, others)
    assert not ranking.leaks
    assert ranking.may_hide_a_leak == doubtful


def test_knowing_the_class_is_no_leak():
    generator, scores = np.random.default_rng(0), {}
    for number in range(600):
        is_member = number < 300
        label = int(generator.random() < (0.8 if is_member else 0.2))
        scores[Candidate(bytes(number), label, is_member)] = 5 * label + generator.normal()
    assert not ranking_of(scores).leaks


def audited(tmp_path, changes, options=ONLY_MEMBERSHIP, typed=None):
    run = train(tmp_path / "run", RUN | changes)
    audit_run(run, tmp_path / "audit", options, typed={"model": RUN["model"], **(typed or {})})
    page = (tmp_path / "audit/report.html").read_text()
    return json.loads((tmp_path / "audit/audit.json").read_text()), page


def test_rounds_are_scored_alone_and_together(tmp_path):
    result, page = audited(tmp_path, {"rounds": 2, "capture-rounds": "1,2"})
    assert (result["verdict"], result["verdicts"]["membership"]) == ("leaks", "leaks")
    rows = result["membership"]
    assert [(row["round"], row["rounds"]) for row in rows] == [(1, [1]), (2, [2]), (None, [1, 2])]
    assert rows[2]["auc"] > max(0.7, min(rows[0]["auc"], rows[1]["auc"]))
    assert "2 together" in page


def test_the_class_mix_of_a_skewed_client_is_recovered(tmp_path):
    result, page = audited(tmp_path, {"rounds": 1, "capture-rounds": 1, "dirichlet-alpha": 0.1})
    (mix,) = result["class_mix"]
    error, of_guessing = (np.abs(np.array(mix["true"]) - m).sum() for m in (mix["recovered"], 0.1))
    assert error < of_guessing / 2
    assert "astronaut" in page


@pytest.mark.parametrize("has_noise", [True, False])
def test_dp_stays_within_its_guarantee_unless_the_noise_is_missing(
    has_noise, tmp_path, monkeypatch
):
    generator = torch.Generator().manual_seed(0)
    monkeypatch.setattr(
        dp, "fresh_noise", lambda like: has_noise * torch.randn(like.shape, generator=generator)
    )
    changes = {"rounds": 1, "capture-rounds": 1, "dp-epsilon": 0.5, "max-train": 100}
    result, page = audited(tmp_path, changes)
    (row,) = result["membership"]
    assert (row["epsilon_at_least"] <= result["claimed_epsilon"]) == has_noise
    assert result["verdicts"]["membership"] == ("no-leak-found" if has_noise else "leaks")
    assert ("lack the noise" in page) != has_noise


def test_originals_without_labels_cannot_show_that_membership_is_hidden(tmp_path):
    pictures = np.random.default_rng(0).integers(256, size=(2, 110, 3, 32, 32), dtype=np.uint8)
    folders = zip(("originals", "strangers"), pictures, strict=True)
    typed = {name: write_photos(tmp_path / name, images) for name, images in folders}
    result, _ = audited(tmp_path, {"rounds": 1, "capture-rounds": 1}, typed=typed)
    assert result["verdicts"]["membership"] == "inconclusive"
