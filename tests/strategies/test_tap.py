import shutil
import stat

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

from flrsp.captures.capture import Broadcast, Recipe
from flrsp.captures.files import list_rounds, read_broadcast, read_capture, write_round
from flrsp.captures.truth import read_truth
from flrsp.errors import BadInputError
from flrsp.model.build import describe
from flrsp.model.layout import Layout
from flrsp.updates import wire
from tests.support.federations import assert_same_model, tiny, train, update_of


@pytest.fixture(scope="module")
def tapped(tmp_path_factory):
    arrived = {}

    def note(reply, client, server_round):
        arrived[server_round, str(client)] = wire.decode_update(reply.content)
        return reply

    changes = {"rounds": 3, "capture-rounds": "1,3"}
    return train(tmp_path_factory.mktemp("run"), changes, note), arrived


def test_it_is_off_by_default_and_changes_nothing(tapped, tmp_path):
    plain = train(tmp_path, {"rounds": 3})
    assert not plain.captures.exists()
    assert not plain.truth.exists()
    assert_same_model(plain, tapped[0])


def test_it_stores_what_arrived_and_the_weights_once(tapped):
    run, arrived = tapped
    seen = []
    for folder, files in list_rounds(run.captures).items():
        sent = read_broadcast(folder)
        for file in files:
            got = read_capture(file, sent)
            seen.append((sent.round, got.client))
            np.testing.assert_array_equal(got.update.values, arrived[seen[-1]].values)
            np.testing.assert_array_equal(got.update.bitmap, arrived[seen[-1]].bitmap)
            assert file.stat().st_size < got.update.nbytes + 1000
    assert seen == [(r, client) for r in (1, 3) for client in "012"]


def test_only_the_owner_can_read_captures_and_truth(tapped):
    for root in (tapped[0].captures, tapped[0].truth):
        assert {stat.S_IMODE(p.stat().st_mode) for p in [root, *root.rglob("*")]} == {0o600, 0o700}


def test_the_truth_is_what_was_trained_on_and_strangers_are_not(tapped):
    folder, files = next(iter(list_rounds(tapped[0].captures).items()))
    truth = read_truth(tapped[0].truth, read_capture(files[0], read_broadcast(folder)))
    originals, strangers = (
        {image.tobytes() for image in part} for part in (truth.originals, truth.strangers)
    )
    assert (len(originals), len(strangers)) == (20, 60)
    assert not originals & strangers


def test_a_capture_is_refused_beside_another_round_or_model(tapped, tmp_path):
    first, third = list_rounds(tapped[0].captures).items()
    with pytest.raises(BadInputError, match="from round 3, not round 1"):
        read_capture(third[1][0], read_broadcast(first[0]))
    other = train(tmp_path, {"seed": 1, "capture-rounds": 1})
    with pytest.raises(BadInputError, match="another model"):
        read_capture(first[1][0], read_broadcast(other.captures / first[0].name))
    with pytest.raises(BadInputError, match="another update"):
        read_truth(other.truth, read_capture(first[1][0], read_broadcast(first[0])))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(lambda data: data[:-9], "cut off"), (lambda data: data[:-9] + b"123456789", "checksum")],
)
def test_a_damaged_capture_is_refused(tapped, tmp_path, damage, cause):
    folder = shutil.copytree(tapped[0].captures / "round-00001", tmp_path / "round-00001")
    file = folder / "client-0.safetensors"
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(BadInputError, match=cause):
        read_capture(file, read_broadcast(folder))


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "round-00001").mkdir()
    save_file({}, tmp_path / "round-00001/global.safetensors", {"version": "99"})
    with pytest.raises(BadInputError, match="format version 99"):
        list_rounds(tmp_path)


@given(st.lists(st.tuples(st.floats(width=32), st.booleans()), min_size=1), st.text())
def test_any_update_from_any_client_survives_the_disk(tmp_path_factory, pairs, client):
    root, update = tmp_path_factory.mktemp("captures"), update_of(*zip(*pairs, strict=True))
    layout = Layout({"z": (update.size,)}, {}, {"a": (1,)})
    recipe = Recipe(kind="change", batch_size=1, side=8)
    sent = Broadcast(7, layout, np.ones(layout.size, "f4"), describe(tiny(), 2, 32), recipe)
    write_round(root, sent, {client: update})
    ((folder, (file,)),) = list_rounds(root).items()
    got = read_capture(file, read_broadcast(folder))
    assert (got.client, got.sent.layout.slices) == (client, layout.slices)
    assert got.update.dense().tobytes() == update.dense().tobytes()
