"""A heat map over a photograph."""

import os

import numpy as np
import pytest
from PIL import Image

from tests.support.vision import picture

HEAT = "upsample map.npy --mode bilinear --colormap viridis"


@pytest.fixture
def photo(cli):
    np.save("map.npy", np.random.default_rng(0).random((7, 7), np.float32))
    picture("RGB").save("photo.png")
    return pixels("photo.png")


def pixels(path):
    return np.asarray(Image.open(path), float)


@pytest.mark.parametrize(
    ("flag", "opacity"), [("", 0.5), ("--opacity 0", 0), ("--opacity .7", 0.7)]
)
def test_the_map_takes_the_photographs_size_and_is_blended(cli, photo, band_bytes, flag, opacity):
    cli(f"{HEAT} --size 45,62 -o heat.png")
    expected = np.rint(photo * (1 - opacity) + pixels("heat.png") * opacity)
    assert cli(f"{HEAT} --overlay photo.png {flag} -o both.png").status == 0
    assert np.array_equal(pixels("both.png"), expected)
    band_bytes(3000)
    cli(f"{HEAT} --overlay photo.png {flag} -o both.npy")
    assert np.array_equal(np.load("both.npy"), expected)


def test_the_photograph_follows_a_given_size_and_shows_through_nan(cli, photo):
    np.save("map.npy", np.full((2, 7, 7), np.nan, np.float32))
    cli(f"{HEAT} --layout NHW --size 20,30 --overlay photo.png -o both.npy")
    cli("upsample photo.png --size 20,30 --mode bilinear --antialias -o small.npy")
    assert np.array_equal(np.load("both.npy"), [np.load("small.npy")] * 2)


def test_each_map_lies_over_its_namesake(cli, photo):
    for folder in ("maps", "photos"):
        os.mkdir(folder)
    for name, kind in {"a": "CMYK", "b": "L"}.items():
        np.save(f"maps/{name}.npy", np.load("map.npy"))
        picture(kind, 20, 10 + ord(name)).save(f"photos/{name}.jpg")
    cli("upsample maps --colormap turbo --overlay photos --opacity 0 --format png -o out")
    for name in "ab":
        expected = Image.open(f"photos/{name}.jpg").convert("RGB")
        assert np.array_equal(pixels(f"out/{name}.png"), expected)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("--overlay photo.png -o x.png", "add --colormap"),
        ("--size 9 --colormap gray --opacity 1 -o x.png", "of --overlay"),
        ("--colormap gray --overlay photo.png --opacity 50 -o x.png", "from 0 to 1"),
        ("--size 9 --colormap gray --overlay - -o x.png", "cannot be a pipe"),
        ("--size 9 --colormap gray --overlay photo.png -o photo.png", "would be replaced"),
        ("--size 9 --colormap gray --overlay none.png -o x.png", "--overlay none.png"),
        ("--colormap gray --overlay none.png -o x.png", "--overlay none.png"),
    ],
)
def test_refusals(cli, photo, options, advice):
    status, _, said = cli(f"upsample map.npy {options}")
    assert (status > 0, advice in said) == (True, True)
