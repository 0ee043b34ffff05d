"""White stays white in a picture of 9 to 15 bits, and labels stay what they are."""

import json

import numpy as np
import pytest

import tensortool as tt

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LEVELS = np.tile(np.array([0, 0, 341, 341, 1023, 1023, 1023, 1023], ">u2"), (8, 1))
THIRDS = LEVELS // 341


@pytest.fixture
def color(tmp_path):
    (path := tmp_path / "deep.ppm").write_bytes(b"P6 8 8 1023\n" + LEVELS.repeat(3).tobytes())
    return path


@pytest.fixture
def grey(tmp_path):
    (path := tmp_path / "deep.pgm").write_bytes(b"P5 8 8 1023\n" + LEVELS.tobytes())
    return path


def test_prepare_scales_by_the_pictures_own_white(color):
    np.testing.assert_allclose(tt.prepare(color)[0], THIRDS / 3)
    assert tt.prepare(color, size=32, mode="bicubic").max() == 1
    np.testing.assert_array_equal(tt.prepare(color, dtype="u1")[0], THIRDS * 85)
    np.testing.assert_array_equal(tt.prepare(THIRDS * np.uint16(21845), dtype="u1")[0], THIRDS * 85)


@pytest.mark.parametrize(
    ("suffix", "white"),
    [("png", 65535), ("tif", 65535), ("bmp", 255), ("ppm", 1023), ("npy", 1023)],
)
def test_an_output_gets_its_own_white(color, suffix, white):
    tt.save(path := color.with_name(f"out.{suffix}"), tt.load(color))
    np.testing.assert_array_equal(tt.load(path).array[..., 0], THIRDS * (white // 3))


def test_uint8_is_scaled_and_not_clipped(color):
    result = tt.interpolate(tt.load(color), 8, dtype="u1")
    np.testing.assert_array_equal(result.array[..., 0], THIRDS * 85)


def test_counts_in_a_tiff_and_labels_keep_their_numbers(grey):
    tt.save(grey.with_suffix(".tif"), tt.load(grey))
    tt.save(grey.with_suffix(".png"), tt.interpolate(tt.load(grey), 8, labels=True))
    for suffix in ".tif", ".png":
        np.testing.assert_array_equal(tt.load(grey.with_suffix(suffix)).array, LEVELS)


def test_an_overlay_and_a_comparison_know_the_depth(cli, color):
    np.save(heat := color.with_name("heat.npy"), np.zeros((8, 8), "u1"))
    seen = color.with_name("seen.png")
    cli("upsample --colormap gray --opacity 0", heat, "--overlay", color, "-o", seen)
    np.testing.assert_array_equal(tt.load(seen).array[..., 0], THIRDS * 85)
    assert json.loads(cli("compare", color, color, "--json").stdout)["psnr_peak"] == 1023


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (np.uint16([[0, 300]]), {"dtype": "u1"}),
        (np.uint16([[0, 300]]), {"dtype": "u1", "size": 4}),
        (np.uint16([[0, 2049]]), {"dtype": "f2"}),
        (np.uint16([[0, 65535]]), {"dtype": "f2"}),
        (np.float32([[0, 300]]), {"dtype": "u1"}),
        (np.int16([[0, 1]]), {"dtype": "u1", "pad": 4, "fill": -1}),
        (np.int16([[0, 1]]), {"dtype": "f2", "pad": 4, "fill": 2049}),
    ],
)
def test_prepare_refuses_a_type_that_would_merge_labels(labels, options):
    with pytest.raises(tt.TensorToolError, match="cannot be kept"):
        tt.prepare(labels, labels=True, **options)


def test_the_fill_of_labels_may_need_their_new_type():
    padded = tt.prepare(np.uint8([[7]]), labels=True, dtype="i8", pad=(1, 3), fill=-100)
    assert padded.tolist() == [[-100, 7, -100]]
