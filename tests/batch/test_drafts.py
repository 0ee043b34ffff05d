"""--draft gives the same shapes, and nearly the same values, from less decoding."""

import json
from pathlib import Path

import numpy as np
import pytest
import simplejpeg
from PIL import Image

pytestmark = pytest.mark.usefixtures("cli")
SHRINK = "upsample in.jpg --mode bilinear --antialias"


def save_photo(mode="RGB", orientation=1):
    coarse = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    image, exif = Image.fromarray(coarse).resize((803, 601), Image.BICUBIC), Image.Exif()
    exif[0x112] = orientation
    image.convert(mode).save("in.jpg", quality=95, exif=exif)


@pytest.fixture
def decoded(monkeypatch):
    """The height of each picture that the decoder has given."""
    decode, heights = simplejpeg.decode_jpeg, []

    def watched(*arguments, **options):
        pixels = decode(*arguments, **options)
        heights.append(len(pixels))
        return pixels

    monkeypatch.setattr(simplejpeg, "decode_jpeg", watched)
    return heights


def assert_close_to_exact(cli, line):
    assert cli(f"{line} --draft -o draft.npy").status == cli(f"{line} -o exact.npy").status == 0
    draft, exact = np.load("draft.npy"), np.load("exact.npy")
    assert draft.shape == exact.shape
    assert np.abs(draft.astype(float) - exact).mean() < 2


@pytest.mark.parametrize(
    ("mode", "orientation", "size", "height"),
    [
        ("RGB", 1, "--short-side 37", 76),
        ("RGB", 6, "--short-side 38", 151),
        ("L", 1, "--scale-factor 0.25", 301),
        ("CMYK", 1, "--size 60,90", 151),
        ("RGB", 1, "--size 30,300", 601),
        ("RGB", 1, "--size 20 --slice H=100:", 601),
    ],
)
def test_a_draft_is_at_least_twice_the_result(cli, decoded, mode, orientation, size, height):
    save_photo(mode, orientation)
    assert_close_to_exact(cli, f"{SHRINK} {size}")
    assert decoded == [height, 601]


@pytest.mark.parametrize("options", ["--spacing 1", "--size 20 --argmax C"])
def test_other_resamplings_ignore_it_and_say_so(cli, decoded, options):
    Image.new("RGB", (400, 300)).save("in.jpg", dpi=(254, 254))
    result = cli(f"upsample in.jpg --mode bilinear --draft -o y.npy {options}")
    assert (result.status, decoded) == (0, [300])
    assert "no effect" in result.stderr


def test_prepare_reports_the_place_of_the_whole_picture(cli, decoded):
    save_photo()
    line = "prepare in.jpg in.jpg --short-side 64 --crop 48 --dtype uint8 --threads 1"
    assert_close_to_exact(cli, line)
    assert decoded == [151, 151, 601, 601]
    draft, exact = (
        json.loads(cli(f"{line} {flag} -o y.npy --report -").stdout.splitlines()[0])
        for flag in ("--draft", "")
    )
    for key in ("input_shape", "scale", "offset"):
        assert draft[key] == pytest.approx(exact[key])


def test_a_file_that_the_fast_decoder_refuses_is_judged_as_usual(cli):
    save_photo()
    data = Path("in.jpg").read_bytes()
    Path("in.jpg").write_bytes(data.replace(b"\xff\xda", b"\0\0\xff\xda", 1))
    assert_close_to_exact(cli, f"{SHRINK} --short-side 37")
    Path("in.jpg").write_bytes(data[: len(data) // 2])
    assert "damaged" in cli(f"{SHRINK} --short-side 37 --draft -o y.npy").stderr
