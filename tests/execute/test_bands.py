"""However a job is cut into bands, it gives the bits that it gives in memory."""

import numpy as np
import pytest

import tensortool as tt
from tests.execute import cases
from tests.execute.cases import assert_same_bits
from tests.execute.harness import KINDS, input_of, output_of

SEEDS = range(60)


@pytest.fixture
def in_tiny_bands(cli, band_bytes):
    """Run a command with a random kind of input, number of threads and size of band."""

    def run(rng, command, x, **options):
        kind, threads = rng.choice(KINDS), rng.integers(1, 4)
        band_bytes(int(2 ** rng.uniform(5, 13)))
        return output_of(cli, command, x, kind, threads=threads, **options)

    return run


@pytest.mark.parametrize("seed", SEEDS)
def test_resize(seed, in_tiny_bands, monkeypatch):
    rng = np.random.default_rng([1, seed])
    if seed % 2:
        # Gives small arrays the order of passes that huge ones have.
        monkeypatch.setattr("tensortool.plan.resize.MOST_HELD_BYTES", 0)
    x, options = cases.random_resize(rng)
    assert_same_bits(in_tiny_bands(rng, "upsample", x, **options), tt.interpolate(x, **options))


@pytest.mark.parametrize("seed", range(40))
def test_area_with_windows_larger_than_a_band(seed, cli, band_bytes):
    rng = np.random.default_rng([10, seed])
    x = cases.random_values(rng, cases.random_shape(rng))
    axes = cases.random_axes(rng, x.ndim)
    sizes = [int(rng.choice([1, 2, 3, x.shape[axis] + 1])) for axis in axes]
    options = {"size": sizes, "mode": "area", "axes": axes}
    kind = ["pipe", "pipe", "file"][seed % 3]
    band_bytes(max(x.nbytes // 50, 16))
    actual = output_of(cli, "upsample", x, kind, threads=2, **options)
    assert_same_bits(actual, tt.interpolate(x, **options))


@pytest.mark.parametrize("kind", ["file", "pipe", "fortran", "swapped"])
@pytest.mark.parametrize("size", [(700, 2, 2), (9000, 1, 3), (None, 4, 1)])
@pytest.mark.parametrize("mode", ["nearest-exact", "linear"])
def test_gaps_short_enough_to_read_through(mode, size, kind, cli, band_bytes):
    x = np.random.default_rng(11).standard_normal((6000, 6, 5), np.float32)
    band_bytes(64 << 10)
    actual = output_of(cli, "upsample", x, kind, size=size, mode=mode, threads=2)
    assert_same_bits(actual, tt.interpolate(x, size, mode=mode))


def test_a_mean_of_negative_zeros_keeps_its_sign(cli, band_bytes):
    x = np.full(300, -0.0, np.float32)
    band_bytes(100)
    actual = output_of(cli, "upsample", x, "pipe", size=2, mode="area")
    assert_same_bits(actual, tt.interpolate(x, 2, mode="area"))


@pytest.mark.parametrize("seed", range(40))
def test_long_signals_whose_table_repeats(seed, cli, band_bytes):
    rng = np.random.default_rng([9, seed])
    shape = [(2, 3600), (3600, 3), (3600,)][seed % 3]
    x, axes = cases.random_values(rng, shape), (shape.index(3600),)
    size = int(rng.choice([900, 1800, 2400, 7200, 14400]))
    mode = str(rng.choice([*cases.SHARP_MODES, *cases.FILTER_MODES, "pool"]))
    kind, options = rng.choice(["file", "pipe"]), {"size": size, "axes": axes, "threads": 2}
    # Too small for the whole table.
    band_bytes((9000 if x.itemsize == 1 else 18000) * x.size // 3600)
    if mode == "pool":
        values, indices = tt.adaptive_max_pool(x, size, True, axes=axes)
        actual = output_of(cli, "adaptive-maxpool", x, kind, return_indices=True, **options)
        assert_same_bits(np.load("indices.npy"), indices)
    else:
        values = tt.interpolate(x, size, mode=mode, axes=axes)
        actual = output_of(cli, "upsample", x, kind, mode=mode, **options)
    assert_same_bits(actual, values)


@pytest.mark.parametrize("seed", SEEDS)
def test_pool(seed, in_tiny_bands):
    rng = np.random.default_rng([2, seed])
    x, options = cases.random_pool(rng)
    values, indices = tt.adaptive_max_pool(x, **options | {"return_indices": True})
    assert_same_bits(in_tiny_bands(rng, "adaptive-maxpool", x, **options), values)
    if options["return_indices"]:
        assert_same_bits(np.load("indices.npy"), indices)


@pytest.mark.parametrize("seed", SEEDS)
def test_unpool(seed, in_tiny_bands):
    rng = np.random.default_rng([3, seed])
    x, indices, options = cases.random_unpool(rng)
    with input_of(indices, rng.choice(KINDS), "indices") as path:
        actual = in_tiny_bands(rng, "max-unpool", x, indices=path, **options)
    assert_same_bits(actual, tt.max_unpool(x, indices, **options))


@pytest.mark.parametrize("kind", sorted(set(KINDS)))
@pytest.mark.parametrize("dtype", ["i2", "c8", "U3", "M8[s]", "i1,f4"])
def test_reshape_copies_any_type(kind, dtype, cli, band_bytes):
    x = np.arange(6 * 35 * 4).reshape(6, 35, 4).astype(dtype)
    band_bytes(50)
    actual = output_of(cli, "unflatten", x, kind, dim=1, sizes=(5, 7))
    assert_same_bits(actual, x.reshape(6, 5, 7, 4))


def rounded(values, dtype):
    limits = np.iinfo(dtype)
    return np.rint(values).clip(limits.min, limits.max).astype(dtype)


@pytest.mark.parametrize("size", [(3, 2), (50, 41)])
@pytest.mark.parametrize(
    ("read", "computed", "written"),
    [("uint8", "float32", "float32"), ("float32", "float32", "int8"), ("uint8", "int16", "int8")],
)
def test_converts_on_the_way_in_and_out(size, read, computed, written, cli, band_bytes):
    x = np.random.default_rng(0).integers(0, 256, (40, 30), np.uint8).astype(read)
    band_bytes(200)
    actual = output_of(cli, "upsample", x, "pipe", size=size, mode="lanczos", dtype=written)
    expected = tt.interpolate(x.astype(computed), size, mode="lanczos")
    assert_same_bits(actual, expected if written == computed else rounded(expected, written))


@pytest.mark.parametrize("layout", ["HWC", "CHW"])
@pytest.mark.parametrize("most", [8, 500])
def test_weights_whole_pixels_by_alpha(layout, most, cli, band_bytes):
    pixels = np.random.default_rng(0).integers(0, 256, (9, 12, 4), np.uint8)
    x, options = np.moveaxis(pixels, 2, layout.index("C")), {"size": (13, 5), "mode": "bilinear"}
    band_bytes(most)
    actual = output_of(
        cli, "upsample", x.copy(), "pipe", layout=layout, premultiply_alpha=True, **options
    )
    weighted = np.float32(pixels)
    weighted[..., :3] *= weighted[..., 3:]
    expected = tt.interpolate(weighted, axes=(0, 1), **options)
    expected[..., :3] /= expected[..., 3:]
    assert_same_bits(np.moveaxis(actual, layout.index("C"), 2), rounded(expected, np.uint8))
