"""No kernel touches a byte outside its arrays: each lies against a page that faults."""

import functools
import itertools
import math

import numpy as np
import pytest
from PIL import Image

import tensortool as tt
from tensortool.backends import cpu
from tensortool.backends.cpu import choice, kinds, program, runtime, tiling
from tensortool.backends.cpu.runtime import BoundedCache
from tensortool.ops.pool import Pool
from tensortool.ops.resize import Resize
from tensortool.ops.unpool import Unpool
from tests.backends.cpu.fenced import ROOM, check_fenced
from tests.support import oracle
from tests.support.cases import noise


def jobs():
    """Every length from 1 to 70, before and after, on both axes and with 1 to 5 channels."""
    random = np.random.default_rng(0)
    for channels in range(1, 6):
        for height, width, *size in zip(*(random.permutation(70) + 1 for _ in "HWhw"), strict=True):
            yield (int(height), int(width), channels), tuple(map(int, size))


@pytest.mark.parametrize(
    ("mode", "dtype"),
    [
        *itertools.product(
            ["nearest", "bilinear", "bicubic", "area", "lanczos"], ["uint8", "float32", "float64"]
        ),
        ("nearest", "int16"),
    ],
)
def test_resizing(mode, dtype, fences, monkeypatch):
    for shape, size in jobs():
        plan = Resize.of(size, mode=mode).plan(shape, np.dtype(dtype), (0, 1))
        check_fenced(plan, noise(shape, dtype), fences, monkeypatch)


@pytest.mark.parametrize("mode", ["area", "lanczos"])
def test_running_sums_stay_inside_and_give_the_bits_of_the_sweep(mode, fences, monkeypatch):
    for height, extra in zip(range(16, 71), itertools.cycle([0, 1, 31, 40]), strict=False):
        source = noise((2, height, choice.LONG_RUN + extra), "float32", awkward=height % 3 == 0)
        size = 1 + height // (40 if mode == "area" else 4)
        plan = Resize.of(size, mode=mode).plan(source.shape, source.dtype, (1,))
        check_fenced(plan, source, fences, monkeypatch)
        narrow = tt.interpolate(source[..., -40:].copy(), size, mode=mode, axes=1)
        oracle.assert_identical(cpu.apply(plan, source, 1)[0][..., -40:], narrow)


@pytest.mark.parametrize("channels", [3, 4])
def test_steep_shrinks_of_colour_pixels(channels, fences, monkeypatch):
    for width, size in itertools.product(range(1, 71), (1, 2, 5, 9)):
        source, resize = (
            noise((11, width, channels), "uint8"),
            Resize.of((11, size), None, "bilinear", antialias=True),
        )
        plan = resize.plan(source.shape, source.dtype, (0, 1))
        check_fenced(plan, source, fences, monkeypatch)
        planes = tt.interpolate(
            source.transpose(2, 0, 1).copy(), (11, size), mode="bilinear", antialias=True
        )
        assert np.array_equal(cpu.apply(plan, source, 1)[0].transpose(2, 0, 1), planes)


def check_beside_sweeps(plan, source, fences, monkeypatch, **settings):
    """Check the bounds of the kernels chosen, and that these settings of `choice` change no bit."""
    check_fenced(plan, source, fences, monkeypatch)
    (chosen,) = cpu.apply(plan, source, 1)
    with monkeypatch.context() as patch:
        for name, value in settings.items():
            patch.setattr(choice, name, value)
        patch.setattr(program, "_programs", BoundedCache(0))
        patch.setattr(kinds, "replay_of", lambda _: None)
        oracle.assert_identical(chosen, cpu.apply(plan, source, 1)[0])


@pytest.mark.parametrize(
    ("mode", "dtype"), [("bilinear", "float32"), ("bicubic", "float64"), ("area", "uint8")]
)
def test_gathering_stays_inside_and_gives_the_bits_of_the_sweep(mode, dtype, fences, monkeypatch):
    signals = [((1 + n % 2, n, 1 + n % 3), (1 + n % 2, 8 + n % 23)) for n in range(8, 700, 11)]
    many_channels = [((2, 7, channels), (2, 11)) for channels in (15, 17, 31)]
    for shape, size in [*signals, *many_channels]:
        plan = Resize.of(size, mode=mode).plan(shape, np.dtype(dtype), (0, 1))
        source = noise(shape, dtype, awkward=shape[1] % 3 == 0)
        check_beside_sweeps(plan, source, fences, monkeypatch, _gathering=lambda _: None)


@pytest.mark.parametrize(
    ("dtype", "start", "length"),
    [("float32", 0, 0), ("float64", 0, 0), ("int16", 10**6, 4 * 10**6), ("float32", 2**33, 2**40)],
)
def test_a_signal_gives_the_bits_of_its_table(dtype, start, length, fences, monkeypatch):
    """With a `length`, in a band of so long an axis, which begins at the output `start`."""
    for case, factor in enumerate(np.geomspace(0.04, 9, 60).tolist()):
        shape = (2, length or 900 + case, (1, 2, 3, 19)[case % 4])
        resize = Resize.of(None, factor, "linear", align_corners=case % 3 == 0)
        plan = resize.plan(shape, np.dtype(dtype), (1,))
        if length:
            outputs = slice(start // 9, start // 9 + 400)
            _, plan = plan.crop((slice(0, 2), outputs, slice(0, shape[2])))
        source = noise(plan.in_shape, dtype, awkward=case % 5 == 0)
        # Integers are rounded here, so that the table needs no kernels for their type.
        work = plan.work_dtype
        in_floats = plan._replace(in_dtype=work, out_dtype=work)
        (expected,) = cpu.apply(in_floats, source.astype(work), 1)
        expected = expected if dtype == work else np.rint(expected).astype(dtype)
        with monkeypatch.context() as patch:
            patch.setattr(program, "FEWEST_OUTPUTS", 32)
            patch.setattr(program, "PIECE", 100)
            patch.setattr(program, "_programs", BoundedCache(0))
            oracle.assert_identical(cpu.apply(plan, source, 1)[0], expected)
            check_fenced(plan, source, fences, monkeypatch)


ONLY_SWEEPS = dict.fromkeys(["fuse", "in_groups"], lambda *_: None)


def pictures(steps):
    """Rows from shorter than a register to many, at `steps` from the first to the second."""
    random = np.random.default_rng(0)
    for _ in range(120):
        size = random.integers(1, (20, 90))
        plane = np.ceil(size * np.exp(random.uniform(*np.log(steps), 2))).astype(int)
        channels = random.choice([1, 1, 2, 3, 3, 4, 5, 15])
        yield (2, *plane.tolist(), int(channels)), tuple(size.tolist())


@pytest.mark.parametrize(
    ("mode", "dtype", "convention"),
    [
        *itertools.product(["nearest"], ["uint8", "float64"], ["torch"]),
        *itertools.product(["bilinear", "bicubic"], ["uint8"], ["torch"]),
        ("bilinear", "float32", "torch"),
        ("area", "float64", "torch"),
        ("bilinear", "uint8", "opencv"),
        ("bicubic", "uint8", "pillow"),
    ],
)
def test_groups_stay_inside_and_give_the_bits_of_the_sweep(
    mode, dtype, convention, fences, monkeypatch
):
    monkeypatch.setattr(program, "TUNING_BYTES", 0)
    # Each order of passes has kernels of its own for integers that are summed as floats.
    steps = (1.1, 5) if convention == "opencv" else (0.2, 12)
    for case, (shape, size) in enumerate(pictures(steps)):
        plan = Resize.of(size, mode=mode, convention=convention).plan(
            shape, np.dtype(dtype), (1, 2)
        )
        with monkeypatch.context() as patch:
            if case % 2:
                cut_finely(patch)
            if plan.in_bytes <= ROOM:
                source = noise(shape, dtype, awkward=case % 3 == 0)
                check_beside_sweeps(plan, source, fences, patch, **ONLY_SWEEPS)


def cut_finely(patch):
    """Make small arrays into several tiles, even along their rows."""
    for name in "TILE_BYTES", "ROW_TILE_BYTES", "LEAST_RUN_BYTES":
        patch.setattr(tiling, name, 4096)


def halved(source, is_fixed):
    """Fixed point rounds each pass half up; floating point rounds once, half to even."""
    height, width = (length // 2 * 2 for length in source.shape[1:3])
    whole = source[:, :height, :width].astype(int)
    across = whole[:, :, ::2] + whole[:, :, 1::2]
    if is_fixed:
        across = (across + 1) // 2
        return ((across[:, ::2] + across[:, 1::2] + 1) // 2).astype(source.dtype)
    return np.rint((across[:, ::2] + across[:, 1::2]) / 4).astype(source.dtype)


@pytest.mark.parametrize(
    ("mode", "dtype", "channels"),
    [
        ("bilinear", "uint8", 1),
        ("bilinear", "uint8", 3),
        ("area", "uint8", 3),
        ("area", "uint16", 4),
        ("bilinear", "int16", 2),
    ],
)
def test_halving_stays_inside_and_gives_the_bits_of_two_passes(
    mode, dtype, channels, fences, monkeypatch
):
    limits, random = np.iinfo(dtype), np.random.default_rng(0)
    for width in [*range(2, 150), 3000]:
        # Both ends of the range and its middle, where sums would wrap or change their sign.
        levels = np.array([limits.min, limits.max, (limits.min + limits.max) // 2])
        # Over an odd length, the windows of "area" are not pairs.
        plane = (6 + width % 4, width) if mode == "bilinear" else (6, width + width % 2)
        shape = (2, *plane, channels)
        source = (random.choice(levels, shape) + random.integers(-3, 4, shape)).astype(dtype)
        plan = Resize.of(None, 0.5, mode).plan(shape, source.dtype, (1, 2))
        with monkeypatch.context() as patch:
            cut_finely(patch)
            check_fenced(plan, source, fences, patch)
            expected = halved(source, is_fixed=(mode, dtype) == ("bilinear", "uint8"))
            oracle.assert_identical(cpu.apply(plan, source, 1)[0], expected)


@pytest.mark.parametrize(("dtype", "channels"), [("float32", 1), ("float32", 3), ("float64", 4)])
def test_halving_floats_gives_the_bits_of_the_tables(dtype, channels, fences, monkeypatch):
    for width in range(2, 90):
        source = noise((2, 6, width, channels), dtype, awkward=width % 2 == 0)
        plan = Resize.of(None, 0.5, "bilinear").plan(source.shape, source.dtype, (1, 2))
        check_beside_sweeps(plan, source, fences, monkeypatch, MOST_HALVED_CHANNELS=0)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_standardizing_stays_inside_and_gives_the_bits_of_numpy(channels, fences, monkeypatch):
    numbers = np.float32([[255, 0.1 * n, 0.3 + 0.07 * n] for n in range(channels)])
    white, mean, std = numbers.T[:, :, None, None]
    for width, at_end, order in itertools.product(range(1, 50), (False, True), (1, -1)):
        pixels = fences[0].holding(noise((2, width, channels), "uint8"), at_end)
        planes = pixels.transpose(2, 0, 1)[::order]
        with monkeypatch.context() as patch:
            patch.setattr(np, "empty", functools.partial(fences[1].array, at_end=at_end))
            result = cpu.standardize(planes, numbers)
        oracle.assert_identical(result, (planes / white - mean) / std)
    assert cpu.standardize(planes[..., 1:], numbers) is None


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_integers_shrunk_by_an_odd_ratio_are_the_middle_samples(dtype):
    source = noise((45, 150, 3), dtype)
    resized = tt.interpolate(source, (15, 30), mode="bilinear", axes=(0, 1), convention="opencv")
    oracle.assert_identical(resized, source[1::3, 2::5])


def test_equal_windows_of_a_signal_folded_into_rows(fences, monkeypatch):
    for size, window, channels in itertools.product((8, 33, 70), (8, 21, 100), (1, 3)):
        source = noise((2, size * window, channels), "float32")
        plan = Resize.of(size, mode="area").plan(source.shape, source.dtype, (1,))
        check_fenced(plan, source, fences, monkeypatch)
        many_rows = tt.interpolate(np.tile(source, (4, 1, 1)), size, mode="area", axes=1)
        oracle.assert_identical(cpu.apply(plan, source, 1)[0], many_rows[:2])


def test_weights_in_halves_give_the_bits_of_whole_ones(fences, monkeypatch):
    for shape, size in jobs():
        resize = Resize.of(size, mode="bicubic", convention="pillow")
        plan, source = resize.plan(shape, np.dtype("uint8"), (0, 1)), noise(shape, "uint8")
        check_beside_sweeps(plan, source, fences, monkeypatch, _has=lambda _: False, **ONLY_SWEEPS)


def test_tiny_arrays_give_the_same_on_the_direct_route():
    x = noise((2, 1, 9, 7), "float32")
    for given in x, x.astype(">f4"), np.asfortranarray(x), x[::-1], x[:0]:
        for size in (16, 16), (9, 7), (1, 1):
            direct = tt.interpolate(given, size, mode="bicubic")
            general = tt.interpolate(given, size, mode="bicubic", out=np.empty_like(direct))
            oracle.assert_identical(direct, general)


def test_an_address_is_that_which_numpy_gives():
    for array in np.zeros((4, 6))[1:, ::-2], np.frombuffer(b"read-only", np.uint8):
        assert runtime.address_of(array) == array.ctypes.data


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
@pytest.mark.parametrize("with_indices", [False, True])
def test_pooling(with_indices, dtype, fences, monkeypatch):
    long_windows = [((2, width, 1), (1, 1 + width // 64)) for width in range(1, 71)]
    for shape, size in [*jobs(), *long_windows]:
        plan = Pool.of(size, with_indices).plan(shape, np.dtype(dtype), (0, 1))
        check_fenced(plan, noise(shape, dtype), fences, monkeypatch)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("at_end", [False, True])
def test_unpooling(at_end, dtype, fences):
    for shape, size in jobs():
        plan = Unpool.of(output_size=size).plan(shape, np.dtype(dtype), (0, 1))
        values = noise(shape, dtype)
        indices = np.random.default_rng(0).choice([0, math.prod(size) - 1], shape)
        expected = cpu.unpool(plan, values, indices, 1)
        onto = fences[2].holding(np.zeros_like(expected), at_end)
        values, indices = fences[0].holding(values, at_end), fences[1].holding(indices, at_end)
        np.testing.assert_array_equal(cpu.unpool(plan, values, indices, 1, onto), expected)


@pytest.mark.parametrize("divides", [False, True])
@pytest.mark.parametrize("channels", [2, 4])
def test_scaling_by_alpha_stays_inside_and_rounds_as_pillow(channels, divides, fences):
    modes = [("LA", "La"), ("RGBA", "RGBa")][channels // 4][:: -1 if divides else 1]
    every_pair = np.indices((256, 256), np.uint8).reshape(2, -1).T[:, [0] * (channels - 1) + [1]]
    for pixels, at_end in itertools.product((every_pair, every_pair[999:1036]), (False, True)):
        image = Image.frombytes(modes[0], (len(pixels), 1), pixels.tobytes())
        source = fences[0].holding(pixels, at_end)
        for out in (fences[1].array(pixels.shape, np.uint8, at_end), source):
            cpu.scale_by_alpha(source, divides, out)
            assert out.tobytes() == image.convert(modes[1]).tobytes()
