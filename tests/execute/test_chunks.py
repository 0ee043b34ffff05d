"""Bands follow the chunks of a store, and never cost it what it holds."""

import collections
from pathlib import Path

import numpy as np
import pytest
import zarr

import tensortool as tt
from tensortool.formats.zarr_chunks import _InputStore


@pytest.fixture
def decodings(monkeypatch):
    """Count how often each chunk's file is fetched."""
    counts, get = collections.Counter(), _InputStore.read

    def counting(store, key, *arguments, **keywords):
        counts[key] += key.startswith("c/")
        return get(store, key, *arguments, **keywords)

    monkeypatch.setattr(_InputStore, "read", counting)
    return counts


@pytest.mark.parametrize(
    ("shape", "chunks", "words"),
    [
        ((64, 192, 192), (64, 32, 32), "adaptive-maxpool --size 1,1,1"),
        ((64, 192, 192), (64, 32, 32), "upsample --size 4,4,4 --mode area"),
        ((64, 192, 192), (64, 32, 32), "upsample --size 32,96,96 --mode trilinear"),
        ((64, 192, 192), (16, 32, 32), "upsample --size 32,96,96 --mode area"),
        ((64, 193, 191), (16, 32, 32), "upsample --size 32,96,96 --mode area"),
        ((1024, 2304), (1024, 64), "adaptive-maxpool --size 7,7"),
        ((1024, 2304), (1024, 64), "upsample --scale-factor 0.9 --mode bicubic"),
        ((1024, 2304), (1024, 64), "flatten"),
        ((64, 192, 192), (64, 32, 32), "flatten --dtype int32"),
    ],
)
def test_no_chunk_is_decoded_again_and_again(shape, chunks, words, cli, decodings):
    x = np.random.default_rng(0).integers(0, 60000, shape, np.uint16)
    zarr.create_array("x.zarr", data=x, chunks=chunks, compressors=None)
    np.save("x.npy", x)
    decodings.clear()
    # Among threads the count depends on the scheduler: one that stalls loses its chunks.
    assert cli(f"{words} x.zarr --max-memory 4M --threads 1 -o one.npy")[::2] == (0, "")
    assert 0 < max(decodings.values()) <= 2
    assert cli(f"{words} x.zarr --max-memory 4M -o a.npy")[::2] == (0, "")
    assert cli(f"{words} x.npy -o b.npy").status == 0
    assert Path("a.npy").read_bytes() == Path("b.npy").read_bytes() == Path("one.npy").read_bytes()


def test_a_note_says_when_the_limit_forces_it(cli):
    zarr.create_array("x.zarr", data=np.ones((1024, 2304), np.uint16), chunks=(1024, 256))
    assert "--max-memory would help" in cli("flatten x.zarr --max-memory 2M").stderr
    assert cli("flatten x.zarr -o a.npy").stderr == ""


@pytest.mark.parametrize(
    "words",
    [
        "x.npy -o g.zarr/",
        "g.zarr/a -o g.zarr --overwrite",
        "g.zarr --key a -o g.zarr --overwrite",
        "g.zarr --key a -o g.zarr/a --format zarr",
    ],
)
def test_a_group_loses_no_array(words, cli):
    group = zarr.create_group("g.zarr")
    for name in "ab":
        group.create_array(name, data=np.ones((6, 6)))
    np.save("x.npy", np.ones((6, 6)))
    assert cli(f"upsample --size 3 {words}").status == 1
    assert [tt.load("g.zarr", key=name).shape for name in "ab"] == [(6, 6)] * 2
