"""Slices, layouts and reshapes give NumPy's results, from any source to any sink, in any bands."""

import io
import math

import numpy as np
import pytest
import zarr

import tensortool as tt
from tests.execute import cases
from tests.execute.cases import assert_same_bits
from tests.formats.files import npy_bytes

NAMES = "ABEF"
SOURCES = ("file", "pipe", "fortran", "fortran pipe", "zarr")
SINKS = ("file", "pipe", "zarr")


@pytest.fixture
def transform(cli, band_bytes):
    """Run a command in tiny bands, between a random kind of source and a random kind of sink."""

    def run(rng, words, x):
        source, sink = rng.choice(SOURCES), rng.choice(SINKS)
        data = npy_bytes(np.asfortranarray(x) if "fortran" in source else x)
        path = {"zarr": "in.zarr", "file": "in.npy", "fortran": "in.npy"}.get(source, "-")
        if source == "zarr":
            chunks = [int(rng.integers(length // 3 + 1, length + 1)) for length in x.shape]
            zarr.create_array(path, data=x, chunks=chunks)
        elif path != "-":
            np.save(path, np.load(io.BytesIO(data)))
        output = {"file": "out.npy", "pipe": "-", "zarr": "out.zarr"}[sink]
        band_bytes(int(2 ** rng.uniform(7, 13)))
        layout = ",".join(NAMES[: x.ndim]) + ","
        result = cli(words, path, "--layout", layout, "-o", output, "--threads", 2, stdin=data)
        assert result.status == 0, result.stderr
        if sink == "zarr":
            return np.asarray(zarr.open_array(output)[...])
        return np.load(io.BytesIO(result.stdout) if sink == "pipe" else output)

    return run


def random_index(rng, length):
    start, stop = sorted(rng.choice(length + 1, 2, replace=False).tolist())
    step = int(rng.choice([1, 1, 2, 5]))
    return [slice(None), start - length, slice(start, stop, step), slice(stop - 1, None, -step)][
        rng.integers(4)
    ]


def spelt(index):
    if isinstance(index, int):
        return str(index)
    return ":".join("" if n is None else str(n) for n in (index.start, index.stop, index.step))


@pytest.mark.parametrize("seed", range(60))
def test_slice_and_flatten(seed, transform):
    rng = np.random.default_rng([20, seed])
    x = cases.random_values(rng, cases.random_shape(rng))
    index = [random_index(rng, length) for length in x.shape]
    part = x[(*index, ...)]
    first, last = sorted(rng.integers(max(part.ndim, 1), size=2).tolist())
    slices = ",".join(f"{name}={spelt(each)}" for name, each in zip(NAMES, index, strict=False))
    actual = transform(rng, f"flatten --slice {slices} --start-dim {first} --end-dim {last}", x)
    expected = part.reshape(*part.shape[:first], -1, *part.shape[last + 1 :])
    assert_same_bits(actual, expected)


@pytest.mark.parametrize("seed", range(60))
def test_a_resize_in_another_layout(seed, transform):
    rng = np.random.default_rng([21, seed])
    x = cases.random_values(rng, cases.random_shape(rng))
    axes, order = cases.random_axes(rng, x.ndim), rng.permutation(x.ndim)
    sizes, mode = cases.random_sizes(rng, x.shape, axes), rng.choice(["area", "cubic", "nearest"])
    words = (
        f"upsample --mode {mode} --size {','.join(map(str, sizes))}, "
        f"--axes {','.join(map(str, axes))} --output-layout {','.join(NAMES[a] for a in order)},"
    )
    expected = tt.interpolate(x, sizes, mode=str(mode), axes=axes).transpose(order)
    assert_same_bits(transform(rng, words, x), expected)


@pytest.mark.parametrize("seed", range(20))
def test_unflatten_in_another_layout(seed, transform):
    rng = np.random.default_rng([22, seed])
    sizes = rng.integers(1, 12, 3).tolist()
    x = cases.random_values(rng, (int(rng.integers(1, 9)), math.prod(sizes)))
    order = rng.permutation(4)
    words = "unflatten --dim B --sizes X={},Y={},Z={} --output-layout ".format(*sizes)
    actual = transform(rng, words + "".join("AXYZ"[axis] for axis in order), x)
    assert_same_bits(actual, x.reshape(-1, *sizes).transpose(order))


@pytest.mark.parametrize("seed", range(8))
def test_a_fixed_range_is_normalized_in_bands(seed, transform):
    rng = np.random.default_rng([23, seed])
    x = rng.integers(0, 1021, (90, 70)).astype(np.uint16)
    actual = transform(rng, "flatten --end-dim 0 --normalize 0,1020 --max-memory 13K", x)
    assert_same_bits(actual, np.rint(x / 4).astype(np.uint8))


@pytest.mark.parametrize("source", ["in.npy", "-"])
def test_channels_move_first_in_less_memory_than_the_array(source, cli):
    x = np.random.default_rng(0).integers(0, 256, (1500, 1000, 3), np.uint8)
    np.save("in.npy", x)
    words = "upsample --layout HWC --scale-factor 1 --output-layout CHW --max-memory 1M -o out.npy"
    assert cli(words, source, stdin=npy_bytes(x)).status == 0
    assert_same_bits(np.load("out.npy"), x.transpose(2, 0, 1))


def test_one_value_of_a_large_array(cli, band_bytes):
    np.save("x.npy", np.arange(6000).reshape(60, 100))
    band_bytes(500)
    assert b'"mean": 4207.0' in cli("info x.npy --slice 0=42,1=7 --json").stdout
    assert cli("compare x.npy x.npy --slice 0=42,1=7").status == 0


def test_an_index_map_keeps_its_meaning_in_another_layout(cli):
    x = np.random.default_rng(0).random((20, 30, 3), np.float32)
    np.save("x.npy", x)
    pool = "adaptive-maxpool x.npy --layout HWC --size 4,5 -o v.npy --indices i.npy --output-layout"
    assert cli(pool, "CHW").status == 0
    values, indices = tt.adaptive_max_pool(x.transpose(2, 0, 1), (4, 5), True)
    assert_same_bits(np.load("v.npy"), values)
    assert_same_bits(np.load("i.npy"), indices)
    assert "must keep those in that order" in cli(pool, "CWH").stderr


@pytest.mark.parametrize(
    ("words", "status", "reason"),
    [
        ("--slice 0=9", 1, "has no index 9"),
        ("--slice 0=3:1", 1, "leaves nothing"),
        ("--slice T=1", 1, "--layout"),
        ("--slice 0=1,-2=1", 2, "sliced twice"),
        ("--slice 1:3", 2, "NAME=VALUE"),
        ("--slice 0=::0", 2, "other than 0"),
        ("--output-layout WH", 1, "not every axis has one"),
        ("--layout HW --end-dim 0 --output-layout CHW", 1, "the result's axes are H,W"),
        ("--start-dim 1 --end-dim 0", 1, "comes after"),
        ("--name 9", 2, "cannot name an axis"),
    ],
)
def test_refusals(cli, words, status, reason):
    np.save("x.npy", np.zeros((4, 6)))
    result = cli(f"flatten x.npy {words}")
    assert (result.status, result.stdout) == (status, b"")
    assert reason in result.stderr


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_a_heat_map_leaves_its_index_map_as_it_is(dtype, cli, band_bytes):
    x = np.random.default_rng(0).integers(0, 256, (60, 50, 1)).astype(dtype)
    np.save("x.npy", x)
    band_bytes(2000)
    words = "adaptive-maxpool x.npy --layout HWC --size 20,25 --indices i.zarr --colormap gray"
    assert cli(f"{words} -o o.png").status == 0
    assert_same_bits(
        zarr.open_array("i.zarr")[...], tt.adaptive_max_pool(x, (20, 25), True, axes=(0, 1))[1]
    )


def test_an_image_says_that_it_keeps_its_own_layout(cli):
    np.save("x.npy", np.zeros((8, 9, 3), np.uint8))
    words = "upsample x.npy --layout HWC --size 5 --mode area -o o.png --output-layout"
    assert "always ends with the axes H,W,C" in cli(words, "CHW").stderr
    assert cli(words, "HWC").stderr == ""
