"""`identify` on what real preprocessing makes. Each test runs the command that it prints."""

import json
import shlex

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from skimage import transform

import tensortool as tt
from tensortool.inspection.identify import identification
from tests.plan.conventions.libraries import noise, opencv_resize, pillow_resize
from tests.support.oracle import torch_resize

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
IMAGENET = "--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225"


def photo():
    """Smooth shapes with a little grain, in which neighbouring crops look much alike."""
    rng = np.random.default_rng(1)
    smooth = pillow_resize(noise(rng, (9, 12, 3), np.uint8), (96, 131), "bicubic")
    return (0.9 * smooth + 25 * rng.random(smooth.shape)).astype(np.uint8)


def chw(picture):
    return picture.transpose(2, 0, 1)


def normalised(picture):
    return chw((picture.astype(np.float32) / 255 - MEAN) / STD)


@pytest.fixture
def identify(cli):
    """Return what --json gives, and how far the command of its first match is from the target."""

    def run(target, *options, source=None):
        Image.fromarray(photo() if source is None else source).save("in.png")
        np.save("out.npy", target)
        result = cli("identify in.png out.npy --json", *options)
        assert result.status == 0, result.stderr
        found = json.loads(result.stdout)
        best = found["matches"][0]
        made = cli(best["command"], "in.png", *shlex.split(best["options"]), "-o", "again.npy")
        assert made.status == 0, made.stderr
        again = np.load("again.npy")
        assert (again.shape, again.dtype) == (target.shape, target.dtype)
        assert np.abs(again.astype(float) - target).max() == best["max_error"]
        return found

    return run


@pytest.fixture
def one_search(monkeypatch):
    """Let a test ask for the same findings as JSON and as text, and search only once."""
    search, found = identification.identify, []

    def once(*arguments):
        found[:] = found or [search(*arguments)]
        return found[0]

    monkeypatch.setattr(identification, "identify", once)


def fitting(found):
    return [match["options"] for match in found["matches"][: found["indistinguishable"]]]


def test_torchvision_on_a_pillow_image(cli):
    Image.fromarray(photo()).save("in.png")
    target = normalised(pillow_resize(photo(), (40, 54), "bicubic")[4:36, 11:43])[None]
    np.save("out.npy", target)
    *report, line = cli("identify in.png out.npy").stdout.decode().splitlines()
    assert "  x.resize((54, 40), PIL.Image.BICUBIC)" in report
    assert report[-1].endswith("reproduces OUTPUT exactly:")
    assert line.startswith("tensortool prepare in.png --short-side 40 --mode bicubic --convention")
    assert line.endswith(f"--crop 32 {IMAGENET} --output-layout NCHW -o reproduced.npy")
    cli(*shlex.split(line)[1:])
    assert np.array_equal(np.load("reproduced.npy"), target)


def test_a_crop_that_rounds_down_and_long_means(identify):
    mean = np.float32([0.48145466, 0.4578275, 0.40821073])
    std = np.float32([0.26862954, 0.26130258, 0.27577711])
    cropped = pillow_resize(photo(), (64, 87), "lanczos")[:, 11:75]
    found = identify(chw((cropped / np.float32(255) - mean) / std))
    assert "--crop 64 --crop-rounding down --mean 0.48145" in fitting(found)[0]
    assert found["matches"][0]["max_error"] < 1e-6


def test_a_letterbox_in_opencv(identify):
    resized = opencv_resize(photo(), (47, 64), "bilinear")
    padded = cv2.copyMakeBorder(resized, 8, 9, 0, 0, cv2.BORDER_CONSTANT, value=(114,) * 3)
    found = identify(chw(padded)[None] / np.float32(255))
    resize = "--long-side 64 --mode bilinear --convention opencv"
    assert f"{resize} --pad 64 --fill 114 --output-layout NCHW" in fitting(found)


@pytest.mark.parametrize(
    ("size", "border", "flags"),
    [
        ((47, 64), (0, 17, 0, 0), "--long-side 64 ... --pad 64 --pad-at top-left"),
        ((53, 72), (5, 6, 12, 12), "--long-side 72 ... --pad-to-multiple 32"),
        ((53, 72), (0, 11, 0, 24), "--long-side 72 ... --pad-to-multiple 32 --pad-at top-left"),
        ((40, 55), (0, 0, 17, 18), "--fit 40,90 ... --pad 40,90"),
    ],
)
def test_a_border_that_is_added_after_the_mean(identify, size, border, flags):
    picture = normalised(pillow_resize(photo(), size, "bicubic"))
    found = identify(np.pad(picture, [(0, 0), border[:2], border[2:]]))
    flags = flags.replace("...", "--mode bicubic --convention pillow")
    assert f"{flags} --fill mean {IMAGENET}" in fitting(found)


def test_sides_that_are_rounded_to_a_multiple(identify):
    found = identify(normalised(pillow_resize(photo(), (84, 140), "bicubic")))
    assert fitting(found)[0].startswith("--multiple-of 28 --mode bicubic")


def test_bgr_with_means_in_levels(identify):
    bgr = pillow_resize(photo(), (48, 48), "nearest")[4:44, 4:44, ::-1]
    best = fitting(identify(bgr - np.float32([103.939, 116.779, 123.68])))[0]
    assert best.startswith("--size 48,48 --mode nearest")
    assert best.endswith("--std 0.003921569 --color bgr --output-layout HWC")


def test_a_resize_in_float_that_is_never_rounded(identify):
    options = {"mode": "bilinear", "axes": (0, 1), "convention": "tensorflow-1"}
    resized = tt.interpolate(photo().astype(np.float32), (40, 40), **options)
    found = identify(resized[None] / 127.5 - 1)
    flags = "--convention tensorflow-1 --resize-in-float --mean 0.5 --std 0.5 --output-layout NHWC"
    match = found["matches"][fitting(found).index(f"--size 40,40 --mode bilinear {flags}")]
    assert match["call"] == "tf.compat.v1.image.resize_bilinear(x, (40, 40))"


def test_a_resize_in_float_that_is_rounded_afterwards(identify):
    resized = torch_resize(photo().astype(np.float32), size=(41, 37), mode="bicubic")
    found = identify(resized.clip(0, 255).round().astype(np.uint8))
    assert "--size 41,37 --mode bicubic --convention torch-float" in fitting(found)
    assert found["matches"][0]["mean_error"] < 1e-3


def test_the_defaults_of_skimage(identify):
    (best,) = fitting(identify(transform.resize(photo(), (40, 50))))
    assert "--mode bilinear --antialias --convention skimage --resize-in-float" in best


def test_antialias_is_turned_off_where_prepare_would_turn_it_on(identify):
    found = identify(chw(torch_resize(photo(), size=(32, 32), mode="bilinear")))
    expected = "--size 32,32 --mode bilinear --no-antialias --convention torch --dtype uint8"
    assert fitting(found)[0] == expected


def test_grey_without_an_axis_for_it(identify):
    grey = pillow_resize(np.asarray(Image.fromarray(photo()).convert("L")), (28, 28), "bilinear")
    found = identify((grey / np.float32(255) - np.float32(0.1307)) / np.float32(0.3081))
    assert fitting(found)[0].endswith("--mean 0.1307 --std 0.3081 --color gray --output-layout HW")


def test_a_crop_with_no_resize(identify):
    found = identify(normalised(photo()[16:80, 34:98]))
    assert fitting(found) == [f"--crop 64 {IMAGENET}"]
    assert found["matches"][0]["call"] is None


def test_a_sliced_input(identify):
    found = identify(normalised(pillow_resize(photo()[7:], (32, 32), "area")), "--slice", "H=7:")
    assert fitting(found)[0].endswith(f"{IMAGENET} --slice H=7:")


def test_only_the_border_differs(identify, cli, one_search):
    # For these lengths a rounding error puts SciPy's last sample outside, where it reads 0.
    source = photo()[:60, :, 0]
    target = ndimage.zoom(source.astype(np.float32), (52 / 60, 0.5))
    assert not target[-1].any()
    found = identify(target, source=source)
    assert (found["indistinguishable"], found["border"]) == (0, 1)
    assert "--mode bicubic --convention scipy" in found["matches"][0]["options"]
    assert b"Only the border differs, 1 sample deep" in cli("identify in.png out.npy").stdout


def test_very_close(identify, cli, one_search):
    source = noise(np.random.default_rng(2), (60, 70, 3), np.uint8)
    target = opencv_resize(source, (41, 37), "bicubic")
    target[::3, ::2] ^= 2
    found = identify(target, source=source)
    assert (found["indistinguishable"], found["very_close"], found["border"]) == (0, True, None)
    assert "bicubic" in found["matches"][0]["options"]
    assert b"very close" in cli("identify in.png out.npy").stdout


@pytest.mark.parametrize("spoil", [np.fliplr, lambda x: x[9:], np.zeros_like])
def test_nothing_fits(identify, cli, one_search, spoil):
    found = identify(normalised(pillow_resize(spoil(photo()), (32, 32), "bilinear")))
    assert (found["indistinguishable"], found["very_close"], found["border"]) == (0, False, None)
    assert found["matches"][0]["command"] == "prepare"
    report = cli("identify in.png out.npy").stdout
    assert report.startswith(b"Nothing fits, or comes close")
    assert b"--mean" not in report


def test_the_closest_is_shown_for_a_jpeg(cli):
    Image.fromarray(photo()).save("in.png")
    Image.fromarray(pillow_resize(photo(), (70, 90), "bicubic")).save("out.jpg", quality=95)
    assert b"tensortool upsample in.png" in cli("identify in.png out.jpg").stdout


def test_prepare_in_float_is_a_resize_after_to_tensor():
    batch = np.stack([photo(), photo()[::-1]])
    expected = torch.nn.functional.interpolate(
        torch.from_numpy(batch).permute(0, 3, 1, 2) / 255, (30, 30), mode="bicubic"
    )
    options = {"size": 30, "mode": "bicubic", "antialias": False, "resize_in_float": True}
    np.testing.assert_allclose(tt.prepare(batch, **options), expected, atol=1e-5)
