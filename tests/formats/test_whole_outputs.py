"""Telling a whole output from a cut one, as a resumed job does."""

import os

import numpy as np
import pytest

from tensortool.formats.read import whole_spec
from tensortool.system.streams import Stream
from tests.formats.files import load, named, noise, save

PICTURES = [
    ("png", (300, 200, 3), {}),
    ("jpg", (300, 200, 3), {}),
    ("jp2", (300, 200, 3), {}),
    ("webp", (300, 200, 3), {}),
    ("webp", (300, 200, 4), {}),
    ("webp", (300, 200, 3), {"quality": 90}),
    ("webp", (300, 200, 4), {"quality": 90}),
]


@pytest.mark.parametrize(("suffix", "shape", "options"), PICTURES)
def test_a_large_picture_is_known_by_its_ends(tmp_path, monkeypatch, suffix, shape, options):
    path = str(tmp_path / f"a.{suffix}")
    save(path, noise(shape), named("HWC"), **options)
    with monkeypatch.context() as patch:
        patch.setattr(Stream, "read_rest", lambda *_: pytest.fail("all of it is read"))
        assert whole_spec(path)[1].shape == shape
    os.truncate(path, os.path.getsize(path) - 1)
    assert whole_spec(path) is None


@pytest.mark.parametrize("suffix", ["png", "gif", "webp"])
def test_a_large_animation_has_all_its_frames(tmp_path, suffix):
    path = str(tmp_path / f"a.{suffix}")
    save(path, noise((3, 150, 200, 3)), named("NHWC"))
    assert whole_spec(path)[1].shape == load(path)[0].shape


@pytest.mark.parametrize("max_memory", [1 << 30, 1 << 12])
@pytest.mark.parametrize("shape", [(2, 40, 30), (3, 40, 30, 3)])
def test_a_tiff_cut_among_its_last_directories_is_not_whole(tmp_path, shape, max_memory):
    path = str(tmp_path / "a.tif")
    save(path, np.ones(shape, np.uint8), named("NHWC"[: len(shape)]), max_memory=max_memory)
    assert whole_spec(path)[1].shape == shape
    for _ in range(60):
        os.truncate(path, os.path.getsize(path) - 3)
        assert whole_spec(path) is None
