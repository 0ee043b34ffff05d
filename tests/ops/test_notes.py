"""Sizes by a side, and what is said of jobs that are valid but seldom meant."""

import warnings

import dask.array
import numpy as np
import pytest
import torch
from PIL import Image

import tensortool as tt
from tests.support.vision import picture


@pytest.mark.parametrize(
    ("shape", "sides", "expected"),
    [
        ((375, 500), {"long_side": 64}, (48, 64)),
        ((427, 640), {"long_side": 100}, (67, 100)),
        ((1, 900), {"long_side": 10}, (1, 10)),
        ((30, 40), {"short_side": 60, "long_side": 100}, (60, 80)),
        ((100, 37), {"short_side": 60, "long_side": 100}, (100, 37)),
        ((30, 91), {"short_side": 60, "long_side": 100}, (32, 100)),
    ],
)
def test_sides(cli, shape, sides, expected):
    np.save("x.npy", x := np.zeros(shape, np.uint8))
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in sides.items()]
    cli("upsample x.npy -o y.npy", *flags)
    assert tt.interpolate(x, **sides).shape == np.load("y.npy").shape == expected


def test_a_pillow_image_is_resized_in_height_and_width_and_a_bare_array_warns():
    image = picture("RGB")
    with warnings.catch_warnings(action="error"):
        expected = tt.interpolate(np.asarray(image), 9, axes=(-3, -2))
        for size in (9, (9, 9)):
            assert np.array_equal(tt.interpolate(image, size), expected)
        tt.interpolate(np.zeros((3, 40, 50), np.uint8), (9, 9))
    with pytest.warns(UserWarning, match="axes=") as caught:
        assert tt.interpolate(np.asarray(image), (9, 9)).shape == (45, 9, 9)
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("error")
def test_calls_in_pytorchs_manner_do_not_warn():
    signals = np.zeros((2, 3, 100), np.float32)
    tt.interpolate(signals, 4)
    tt.max_unpool(*tt.adaptive_max_pool(signals, 4, return_indices=True), output_size=(3, 100))
    tt.functional.interpolate(torch.from_numpy(signals), scale_factor=0.29)
    tt.interpolate(torch.zeros(16, 32, 4), 8)


def test_a_warning_names_keywords_and_the_callers_line_every_time():
    x = np.zeros(100, np.float32)
    for _ in range(2):
        with pytest.warns(UserWarning, match="rounded down to 28; `size` gives") as caught:
            tt.nn.Upsample(scale_factor=0.29)(x)
        assert [warning.filename for warning in caught] == [__file__]


def test_a_lazy_result_warns_when_it_is_computed():
    lazy = tt.interpolate(dask.array.full(8, -9.0), 4, nodata=-9, dtype="uint8")
    with pytest.warns(UserWarning, match="cannot mark holes with -9"):
        lazy.compute(scheduler="synchronous")


def test_sizes_from_a_turned_photograph(cli):
    (exif := Image.Exif())[0x0112] = 6
    picture("RGB").save("photo.jpg", exif=exif)
    picture("L", 23, 31).save("mask.png")
    line = "upsample mask.png --size-from photo.jpg -o out.png"
    assert "swaps the proportions" in cli(line).stderr
    assert cli(f"{line} --ignore-orientation").stderr == ""


@pytest.mark.parametrize(
    ("kind", "options", "is_noted"),
    [
        ("RGB", "--size 9", True),
        ("RGB", "--size 9 --mode nearest", False),
        ("RGB", "--size 90", False),
        ("P", "--size 9", False),
        ("L", "--size 9", True),
    ],
)
def test_shrinking_a_photograph_by_default(cli, kind, options, is_noted):
    picture(kind).save("in.png")
    said = cli(f"upsample in.png {options} -o out.png").stderr
    assert ("resize uses them all" in said) == is_noted


def test_a_library_whose_default_mode_is_not_nearest(cli):
    picture("RGB").save("in.png")
    line = "upsample in.png --size 90 -o out.png --convention"
    assert "that of pillow is cubic" in cli(f"{line} pillow").stderr
    assert cli(f"{line} pillow --mode nearest").stderr == cli(f"{line} onnx").stderr == ""


def test_a_factor_that_falls_just_short(cli):
    np.save("x.npy", np.zeros(88, np.uint8))
    assert (
        "short of 120, and is rounded down to 119"
        in cli(f"upsample x.npy --scale-factor {120 / 88}").stderr
    )
    assert cli("upsample x.npy --scale-factor 1.3").stderr == ""


@pytest.mark.parametrize("convention", ["matlab", "opencv", "scipy"])
def test_a_library_that_does_not_round_down(cli, convention):
    np.save("x.npy", np.zeros((88, 88), np.uint8))
    job = f"upsample x.npy --scale-factor {120 / 88} --mode linear -o y.npy --convention"
    assert cli(job, convention).stderr == ""
    assert np.load("y.npy").shape == (120, 120)


@pytest.mark.parametrize(
    ("length", "sizes", "hint"),
    [
        (
            1370,
            (37, 37),
            "1 is left over, such as a class token",
        ),
        (
            201,
            (14, -1),
            "5 are left over, such as a class token",
        ),
        (24, (2, 4), "write -1 for one size to have it inferred"),
        (7, (3, 3), None),
    ],
)
def test_unflatten_advises_only_what_can_work(length, sizes, hint):
    with pytest.raises(ValueError, match=f"length {length}") as caught:
        tt.unflatten(np.zeros((1, length)), 1, sizes)
    assert caught.value.hint == hint


@pytest.mark.parametrize("pool", [7, 50, (2, 2, 0), (3, 2, 1), (3, 3, 0), (5, 1, 2), (4, 4, 0)])
def test_an_unpool_to_the_wrong_size_is_noted_and_one_to_the_right_size_is_not(
    cli, band_bytes, pool
):
    x, functional = (
        torch.rand(5, 31, 34, generator=torch.Generator().manual_seed(0)),
        torch.nn.functional,
    )
    if isinstance(pool, int):
        values, indices = functional.adaptive_max_pool2d(x, pool, return_indices=True)
    else:
        values, indices = functional.max_pool2d(x, *pool, return_indices=True)
    np.save("values.npy", values)
    np.save("indices.npy", indices)
    line = "max-unpool values.npy --indices indices.npy --layout CHW -o out.npy --size"
    for size in (1 << 20, 3000):
        band_bytes(size)
        assert cli(f"{line} 31,34") == (0, b"", "")
        for wrong in ("34,31", "32,35"):
            assert "far from the windows" in cli(f"{line} {wrong}").stderr
