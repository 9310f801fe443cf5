import errno
import os
import signal
import subprocess
import sys

import filelock
import numpy as np
import pytest
from PIL import Image

from flrsp.errors import FlrspError
from flrsp.model.names import require_known_model
from tests.support.datasets import open_dataset

KILLED_WHILE_DECODING = """
import os, signal, sys
from flrsp.config.settings import Settings
from flrsp.data import dataset, decoding

def killed(work, examples):
    yield next(examples), (bytes(1 << 20), 0, False)
    os.kill(os.getpid(), signal.SIGKILL)

decoding.in_threads = killed
dataset.load(Settings.parse({"dataset": sys.argv[1]}), 32)
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FLRSP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def images(tmp_path):
    for number in range(6):
        file = tmp_path / "images" / "ab"[number % 2] / f"{number}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (20, 20), (40 * number + 1, 9, 9)).save(file)
    return tmp_path / "images"


DAMAGE = {
    "cut": lambda data: data[: len(data) // 2],
    "empty": lambda data: b"",
    "zeroed": lambda data: bytes(len(data)),
}


@pytest.mark.parametrize("pattern", ["*.rgb", "*.json"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_file_is_made_again(cache, images, pattern, damage):
    expected = np.array(open_dataset(images).images)
    require_known_model("resnet18")
    for file in cache.glob(pattern):
        file.write_bytes(DAMAGE[damage](file.read_bytes()))
    np.testing.assert_array_equal(open_dataset(images).images, expected)
    require_known_model("xception41")


def test_changed_files_leave_one_copy(cache, images):
    open_dataset(images, side=32)
    open_dataset(images, side=20)
    assert len(list(cache.glob("*.rgb"))) == 1
    open_dataset(images, side=8)
    Image.new("RGB", (20, 20)).save(images / "a/new.png")
    for file in images.rglob("*.png"):
        file.chmod(0o600)
    assert open_dataset(images, side=20).images.shape == (7, 3, 20, 20)
    assert len(list(cache.glob("*.rgb"))) == 1


def test_a_process_killed_while_decoding_leaves_no_pixels(cache, images):
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_DECODING, images])
    assert killed.returncode == -signal.SIGKILL
    assert [file.suffix for file in cache.iterdir()] == [".lock"]


def test_a_read_only_cache_is_used_if_it_is_whole_and_else_named(cache, images, monkeypatch):
    def read_only(*arguments, **options):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    open_dataset(images)
    monkeypatch.setattr(filelock.FileLock, "acquire", read_only)  # root ignores permissions
    assert open_dataset(images).side == 20
    with pytest.raises(FlrspError, match=r"Read-only file system.*FLRSP_CACHE"):
        open_dataset(images, side=8)
