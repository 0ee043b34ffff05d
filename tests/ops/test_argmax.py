"""From class scores to labels."""

import tracemalloc

import dask.array
import numpy as np
import pytest
from PIL import Image

import tensortool as tt
from tensortool.errors import DTypeError, ShapeError
from tensortool.steps import composite
from tests.support.holes import patches


@pytest.mark.parametrize(
    ("shape", "axis", "axes", "labels"),
    [
        ((5, 9, 11), 0, (1, 2), "u1"),
        ((9, 11, 300), -1, (0, 1), "u2"),
        ((2, 256, 4, 4), 1, (2, 3), "u1"),
    ],
)
def test_the_first_maximum_of_the_resized_scores(shape, axis, axes, labels, monkeypatch):
    x = patches(shape, [0, 1, 2, 200], "f4")
    x.flat[: x.size // 2 : 37] = np.nan
    options = {"size": (20, 17), "mode": "bilinear", "axes": axes}
    expected = tt.interpolate(x, **options).argmax(axis).astype(labels)
    monkeypatch.setattr(composite, "TILE_ELEMENTS", expected.size * shape[axis] // 5)
    np.testing.assert_array_equal(tt.interpolate(x, argmax=axis, **options), expected, strict=True)
    lazy = tt.interpolate(dask.array.from_array(x, (3,) * 2 + x.shape[2:]), argmax=axis, **options)
    np.testing.assert_array_equal(lazy.compute(scheduler="sync"), expected, strict=True)


def test_the_enlarged_scores_are_never_held():
    x = patches((100, 8, 8), range(9), "f4")
    tt.interpolate(x, (600, 600), mode="bilinear", argmax=0)
    tracemalloc.start()
    tt.interpolate(x, (600, 600), mode="bilinear", argmax=0, threads=1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100 * 600 * 600 * 4 / 5


def test_a_hole_never_wins_and_only_holes_give_one():
    x = np.array([[9, 9, 2], [1, 9, 9]], "f4")
    assert tt.interpolate(x, 3, axes=1, argmax=0, nodata=9).tolist() == [1, 255, 0]


def test_integer_scores_give_labels_of_any_type_that_tells_the_classes_apart():
    x = np.eye(300, dtype="u1")[:, -2:]
    labels = tt.interpolate(x, 2, axes=1, argmax=0, dtype="i2")
    np.testing.assert_array_equal(labels, np.array([298, 299], "i2"), strict=True)
    with pytest.raises(DTypeError, match="uint8 cannot tell 300 classes apart"):
        tt.interpolate(x, 2, axes=1, argmax=0, dtype="u1")


def test_names_follow_and_a_resized_axis_is_refused():
    x = tt.Named(np.ones((3, 4, 5), "f4"), "CHW")
    assert tt.interpolate(x, 3, argmax="C").names == ("H", "W")
    for size in (8, (4, 5)):
        with pytest.raises(ShapeError, match="is resized"):
            tt.interpolate(x, size, argmax="H")


def test_labels_are_coloured_as_another_mask_is(cli):
    x = patches((3, 6, 8), range(50), "f4")
    np.save("scores.npy", x)
    mask = Image.new("P", (2, 2))
    mask.putpalette(bytes(range(12)))
    mask.save("mask.png")
    resize = "upsample scores.npy --size 12,16 --mode bilinear --palette-from"
    assert cli(f"{resize} mask.png --argmax 0 -o out.png").status == 0
    with Image.open("out.png") as out:
        assert out.getpalette()[:12] == list(range(12))
        np.testing.assert_array_equal(out, tt.interpolate(x, (12, 16), mode="bilinear").argmax(0))
    assert "--labels" in cli(f"{resize} mask.png -o out.png").stderr
    assert "no palette" in cli(f"{resize} scores.npy --argmax 0 -o out.png").stderr
