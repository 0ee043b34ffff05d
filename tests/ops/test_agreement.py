"""For random options, Python and the command give the same values, notes and refusals."""

import os
import random
import re
import warnings
from fractions import Fraction

import numpy as np
import pytest
import rasterio
from PIL import Image

import tensortool as tt
from tests.support.holes import patches, with_holes

MODES = [None, None, "nearest", "nearest-exact", "bilinear", "bicubic", "area", "average"]
MODES += [("average", "linear"), ("cubic", "nearest")]
SIZES = [
    {"size": (9, 14)},
    {"size": (None, 40)},
    {"size": 11},
    {"scale_factor": 0.5},
    {"scale_factor": (0.3333, 1.5)},
    {"short_side": 10},
    {"long_side": 50},
    {"scale_factor": Fraction(1, 3)},
    {"fit": (None, 17)},
    {"fit": 40, "shrink_only": True},
    {"multiple_of": 7, "max_pixels": 400},
]
GRIDS = [
    {"spacing": 25},
    {"spacing": (None, 4)},
    {"like": "near.tif"},
    {"like": "near.tif", "fill": 7},
    {"like": "far.tif"},
]


def write_raster(path, values, west, nodata=None):
    height, width = values.shape
    grid = {"transform": rasterio.Affine(10, 0, west, 0, -10, 500), "crs": "EPSG:32633"}
    with rasterio.open(
        path, "w", "GTiff", width, height, 1, dtype=values.dtype, nodata=nodata, **grid
    ) as file:
        file.write(values, 1)


@pytest.fixture
def inputs(cli):
    pixels = np.random.default_rng(0).integers(0, 256, (24, 30, 4), np.uint8)
    Image.fromarray(pixels[..., :3]).save("photo.png")
    Image.fromarray(pixels).save("logo.png")
    np.save("labels.npy", patches((24, 30), range(5), "u1"))
    write_raster("holes.tif", with_holes((24, 30), "f4", -9999), 100, nodata=-9999)
    write_raster("classes.tif", patches((24, 30), range(5), "i2"), 100)
    write_raster("near.tif", np.zeros((9, 12), "u1"), 55)
    write_raster("far.tif", np.zeros((9, 12), "u1"), 9000)
    return ["photo.png", "logo.png", "labels.npy", "holes.tif", "classes.tif"]


def some(draw, share, **choices):
    return {name: draw.choice(each) for name, each in choices.items() if draw.random() < share}


def resize_options(draw, path):
    size = draw.choice(SIZES + 2 * GRIDS if path.endswith(".tif") else SIZES)
    rare = some(draw, 0.1, antialias=[True], align_corners=[True], recompute_scale_factor=[True])
    rare |= some(draw, 0.15, convention=["pillow", "opencv"], nodata=[3, "none"])
    usual = some(draw, 0.3, labels=[True], dtype=["uint8", "float32"])
    return size | rare | usual | {"mode": draw.choice(MODES)}


def pool_options(draw, path):
    size = {"output_size": draw.choice([3, (5, 7), (None, 2)])}
    return size | some(draw, 0.4, dtype=["uint8", "float32"], nodata=[3, "none"])


def prepare_options(draw, path):
    frame = some(draw, 0.2, crop=[8], pad=[60], color=["gray", "bgr"], mean=[0.5, 120])
    values = some(draw, 0.15, labels=[True], dtype=["uint8", "int8"])
    return draw.choice(SIZES) | frame | values | {"mode": draw.choice(MODES)}


def flags(options):
    for name, value in options.items():
        flag, entries = name.replace("_", "-"), value if isinstance(value, tuple) else [value]
        if value is True:
            yield f"--{flag}"
        elif value is not None:
            yield f"--{flag}={','.join(map(str, entries)).lower()}"


def words(note):
    """Leave out what tells a flag from a keyword."""
    return " ".join(re.findall(r"[a-zA-Z0-9.]+", note))


@pytest.mark.parametrize(
    ("command", "function", "options_for", "count"),
    [
        ("upsample", tt.interpolate, resize_options, 200),
        ("adaptive-maxpool", tt.adaptive_max_pool, pool_options, 40),
        ("prepare", tt.prepare, prepare_options, 80),
    ],
)
def test_python_agrees_with_the_command(cli, inputs, command, function, options_for, count):
    draw, compared, noted = random.Random(0), 0, 0
    for _ in range(count):
        path = draw.choice(inputs)
        options = options_for(draw, path)
        # Nothing is noted of what a discarded output could not hold.
        said = cli(command, path, *flags(options), "-o", os.devnull).stderr
        status = cli(command, path, *flags(options), "-o", "out.npy").status
        case = f"{path} {options}: {said}"
        if "like" in options:
            options = options | {"like": tt.load(options["like"])}
        x = path if function is tt.prepare else tt.load(path)
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                result = function(x, **options)
            except tt.TensorToolError:
                assert status != 0, case
                continue
        assert status == 0, case
        np.testing.assert_array_equal(np.asarray(result), np.load("out.npy"), case, strict=True)
        notes = set(map(words, re.findall("note: (.*)", said)))
        assert {words(str(warning.message)) for warning in caught} == notes, case
        compared, noted = compared + 1, noted + bool(notes)
    assert compared > count // 2
    assert noted > 0
