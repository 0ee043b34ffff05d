"""What array formats do with too much: a result beyond the disk, or files that are joined."""

import gzip
import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import tensortool as tt
from tensortool.errors import FileError, FormatError
from tensortool.system.output import Output
from tensortool.system.store import StoreOutput
from tests.formats.files import assert_same, noise, npy_bytes, save

ARRAY = noise((40, 60))
COMPRESSED = [("nii.gz", None), ("npz", 1), ("zarr", None), ("zarr", 9)]


@pytest.fixture
def small_disk(cli, monkeypatch):
    for kind in (Output, StoreOutput):
        monkeypatch.setattr(kind, "_free_space", lambda _: 2 << 20)


@pytest.mark.parametrize(("suffix", "level"), [*COMPRESSED, ("nii.gz", 0), ("npz", 0), ("zarr", 0)])
def test_a_hopeless_output_is_refused_at_once(small_disk, suffix, level):
    side = 2000 if level == 0 else 10**6
    with pytest.raises(FileError, match="the disk has 2 MiB free"):
        tt.save(f"a.{suffix}", np.broadcast_to(np.uint8(1), (side, side)), compression=level)
    assert not os.listdir()


@pytest.mark.parametrize(("suffix", "level"), COMPRESSED)
def test_an_output_that_may_fit_is_written(small_disk, suffix, level):
    tt.save(f"a.{suffix}", np.ones((2000, 2000), np.uint8), compression=level)
    assert (tt.load(f"a.{suffix}").array == 1).all()


def file_of(suffix):
    if suffix == "safetensors":
        return safetensors.numpy.save({"x": ARRAY})
    save(f"a.{suffix}", ARRAY)
    return Path(f"a.{suffix}").read_bytes()


@pytest.mark.parametrize("suffix", ["npz", "nii", "nii.gz", "safetensors"])
def test_a_second_file_is_never_dropped(cli, suffix):
    one = file_of(suffix)
    assert cli("upsample --size 8,8", stdin=one).status == 0
    for second in (one, npy_bytes(ARRAY), bytes(100) + one, gzip.compress(one)):
        assert cli("upsample --size 8,8", stdin=one + second).status == 1
    Path("two").write_bytes(one + one)
    with pytest.raises(FormatError, match="more data follows"):
        tt.load("two")


@pytest.mark.parametrize("suffix", ["npz", "nii", "nii.gz"])
def test_a_padding_of_zeros_is_ignored(cli, suffix):
    Path("padded").write_bytes(file_of(suffix) + bytes(512))
    assert_same(tt.load("padded").array, ARRAY)


@pytest.mark.parametrize("suffix", ["npz", "nii", "nii.gz", "safetensors"])
def test_a_file_that_lacks_its_last_bytes_is_refused(cli, suffix):
    whole = file_of(suffix)
    for missing in range(1, 24):
        Path("short").write_bytes(whole[:-missing])
        with pytest.raises(FormatError):
            tt.load("short")
