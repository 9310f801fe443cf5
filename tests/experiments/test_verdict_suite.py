"""A seeded part of the suite whose whole figures are in docs/audits.md."""

import numpy as np
import pytest

from flrsp.config.settings import Settings
from flrsp.data.dataset import load
from flrsp.experiments.audit.runs import audit_run
from flrsp.storage.run_folder import RunFolder
from tests.support.flower_patterns import ADVANCED, QUICKSTART
from tests.support.verdict_suite import OPTIONS, against_non_members, leaking_updates


@pytest.mark.parametrize("number", range(3, len(leaking_updates()), 11))
def test_an_update_that_leaks_is_never_called_clean(number, tmp_path):
    assert leaking_updates()[number](tmp_path, "photos").verdict != "no-leak-found"


def test_non_members_are_not_said_to_leak(tmp_path):
    alarms = np.array(list(against_non_members("photos", tmp_path, updates=3, pools=3)))
    assert alarms.shape == (9, 2)
    assert not alarms.any()


@pytest.mark.parametrize("pattern", [QUICKSTART, ADVANCED], ids=["quickstart", "advanced"])
def test_flowers_patterns_give_two_images_away(pattern, tmp_path):
    data = load(Settings(), 32)
    # Many crops show nothing that anyone could recognise, so take two with much detail.
    coarse = data.images[data.train][..., ::4, ::4].astype(float)
    detail = np.abs(np.diff(coarse)).mean((1, 2, 3))
    members = [np.argmax(detail * (data.labels[data.train] == label)) for label in (0, 8)]
    typed = pattern.capture(tmp_path, data, members, data.test[::4])
    audit = audit_run(
        RunFolder(tmp_path), tmp_path / "audit", OPTIONS.but({"budget": 20}), typed=typed
    )
    assert audit.verdicts["images"] == "leaks"
