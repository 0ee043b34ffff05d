"""However a job is cut into bands, it gives the bits that it gives in memory."""

import contextlib

import numpy as np
import pytest

import tensortool as tt
from tensortool.jobs.bands import readers
from tensortool.jobs.bands.repeating import row_for
from tensortool.jobs.bands.run import run_plan, run_reshape, run_unpool
from tensortool.jobs.bands.settings import Conversion, Settings
from tensortool.ops import arrays
from tensortool.ops.adaptive_max_pool import Pool
from tensortool.ops.resize import Resize
from tensortool.ops.max_unpool import Unpool
from tensortool.ops.pointwise import convert, premultiply, unpremultiply
from tensortool.plan import resize
from tests.jobs.bands import cases
from tests.jobs.bands.cases import assert_same_bits
from tests.jobs.bands.harness import KINDS, destination, source_of, tiny_settings

SEEDS = range(60)


@pytest.fixture(autouse=True)
def _gaps_in_proportion_to_tiny_bands(monkeypatch):
    monkeypatch.setattr(readers, "_GAPS_PER_BAND", 4)


def in_bands(plan, x, kind, folder, settings, conversion=None):
    paths = [folder / "values.npy", folder / "indices.npy"][: len(plan.out_dtypes)]
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(source_of(x, kind, folder / "in.npy"))
        values, indices, *_ = *(stack.enter_context(destination(p)) for p in paths), None
        run_plan(plan, source, values, indices, settings, conversion or Conversion())
    return [np.load(path) for path in paths]


@pytest.mark.parametrize("seed", SEEDS)
def test_resize(seed, tmp_path, monkeypatch):
    rng = np.random.default_rng([1, seed])
    if seed % 2:
        # Gives small arrays the order of passes that huge ones have.
        monkeypatch.setattr(resize, "MOST_HELD_BYTES", 0)
    x, _, plan = cases.random_resize(rng)
    (expected,) = arrays.apply(plan, x, "cpu", 1)
    (actual,) = in_bands(plan, x, rng.choice(KINDS), tmp_path, tiny_settings(rng))
    assert_same_bits(actual, expected)


@pytest.mark.parametrize("seed", range(40))
def test_area_with_windows_larger_than_a_band(seed, tmp_path):
    rng = np.random.default_rng([10, seed])
    x = cases.random_values(rng, cases.random_shape(rng))
    axes = cases.random_axes(rng, x.ndim)
    sizes = [int(rng.choice([1, 2, 3, x.shape[axis] + 1])) for axis in axes]
    plan = Resize.of(sizes, mode="area").plan(x.shape, x.dtype, axes)
    settings = Settings(threads=2, most_band_bytes=max(x.nbytes // 50, 16))
    (actual,) = in_bands(plan, x, ["pipe", "pipe", "file"][seed % 3], tmp_path, settings)
    assert_same_bits(actual, tt.interpolate(x, sizes, mode="area", axes=axes))


def test_a_mean_of_negative_zeros_keeps_its_sign(tmp_path):
    x = np.full(300, -0.0, np.float32)
    plan = Resize.of(2, mode="area").plan(x.shape, x.dtype, (0,))
    (actual,) = in_bands(plan, x, "pipe", tmp_path, Settings(most_band_bytes=100))
    assert_same_bits(actual, tt.interpolate(x, 2, mode="area"))


@pytest.mark.parametrize("seed", range(40))
def test_long_signals_whose_table_repeats(seed, tmp_path):
    rng = np.random.default_rng([9, seed])
    shape = [(2, 3600), (3600, 3), (3600,)][seed % 3]
    x, axes = cases.random_values(rng, shape), (shape.index(3600),)
    size = int(rng.choice([900, 1800, 2400, 7200, 14400]))
    mode = str(rng.choice([*cases.SHARP_MODES, *cases.FILTER_MODES, "pool"]))
    operator = Pool.of(size, True) if mode == "pool" else Resize.of(size, mode=mode)
    plan = operator.plan(shape, x.dtype, axes)
    settings = Settings(
        threads=2, most_band_bytes=(9000 if x.itemsize == 1 else 18000) * x.size // 3600
    )
    assert row_for(plan, settings)
    actual = in_bands(plan, x, rng.choice(["file", "pipe"]), tmp_path, settings)
    for one, other in zip(actual, arrays.apply(plan, x, "cpu", 1), strict=True):
        assert_same_bits(one, other)


@pytest.mark.parametrize("seed", SEEDS)
def test_pool(seed, tmp_path):
    rng = np.random.default_rng([2, seed])
    x, options, plan = cases.random_pool(rng)
    expected = tt.adaptive_max_pool(x, **options | {"return_indices": True})
    actual = in_bands(plan, x, rng.choice(KINDS), tmp_path, tiny_settings(rng))
    for one, other in zip(actual, expected, strict=False):
        assert_same_bits(one, other)


@pytest.mark.parametrize("seed", SEEDS)
def test_unpool(seed, tmp_path):
    rng = np.random.default_rng([3, seed])
    x, indices, options = cases.random_unpool(rng)
    plan = Unpool.of(output_size=options["output_size"]).plan(x.shape, x.dtype, options["axes"])
    with (
        source_of(x, rng.choice(KINDS), tmp_path / "values.npy") as values,
        source_of(indices, rng.choice(KINDS), tmp_path / "indices.npy") as index_map,
        destination(tmp_path / "out.npy") as to,
    ):
        run_unpool(plan, values, index_map, to, tiny_settings(rng), Conversion())
    assert_same_bits(np.load(tmp_path / "out.npy"), tt.max_unpool(x, indices, **options))


@pytest.mark.parametrize("kind", sorted(set(KINDS)))
@pytest.mark.parametrize("dtype", ["i2", "c8", "U3", "M8[s]", "i1,f4"])
def test_reshape_copies_any_type(kind, dtype, tmp_path):
    x = np.arange(6 * 35 * 4).reshape(6, 35, 4).astype(dtype)
    with source_of(x, kind, tmp_path / "in.npy") as source, destination(tmp_path / "o.npy") as to:
        run_reshape((6, 5, 7, 4), source, to, Settings(most_band_bytes=50), Conversion())
    assert_same_bits(np.load(tmp_path / "o.npy"), x.reshape(6, 5, 7, 4))


@pytest.mark.parametrize("size", [(3, 2), (50, 41)])
def test_converts_on_the_way_in_and_out(size, tmp_path):
    x = np.random.default_rng(0).integers(0, 256, (40, 30), np.uint8)
    plan = Resize.of(size, mode="lanczos").plan(x.shape, np.dtype("f4"), (0, 1))
    settings, conversion = Settings(most_band_bytes=200), Conversion(np.dtype("i1"))
    (actual,) = in_bands(plan, x, "pipe", tmp_path, settings, conversion)
    assert_same_bits(
        actual, convert(tt.interpolate(np.float32(x), size, mode="lanczos"), actual.dtype)
    )
    assert actual.dtype == np.int8


@pytest.mark.parametrize(("channels", "axes"), [(2, (0, 1)), (0, (1, 2))])
@pytest.mark.parametrize("band_bytes", [8, 500])
def test_weights_whole_pixels_by_alpha(channels, axes, band_bytes, tmp_path):
    x = np.moveaxis(np.random.default_rng(0).integers(0, 256, (9, 12, 4), np.uint8), 2, channels)
    plan = Resize.of((13, 5), mode="bilinear").plan(x.shape, np.dtype("f4"), axes)
    settings, conversion = Settings(most_band_bytes=band_bytes), Conversion(x.dtype, channels)
    (actual,) = in_bands(plan, x.copy(), "pipe", tmp_path, settings, conversion)
    weighted = tt.interpolate(premultiply(x, channels), (13, 5), mode="bilinear", axes=axes)
    assert_same_bits(actual, unpremultiply(weighted, channels, x.dtype))
