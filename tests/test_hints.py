"""An error or a warning in Python names the keywords of its function, and never a flag."""

import pickle
import re

import numpy as np
import pytest
import xarray as xr

import tensortool as tt
from tensortool import functional
from tensortool import xarray as tx
from tensortool.errors import FileError
from tensortool.hints import Call

GREY = np.zeros((8, 8), np.uint8)
RGB = np.zeros((8, 8, 3), np.uint8)
FLOATS = np.full((1, 1, 8, 8), 0.5, np.float32)
INDICES = np.zeros(FLOATS.shape, np.int64)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("two.npz", a=GREY, b=GREY)
    np.save("grey.npy", GREY)


def placement():
    return tt.prepare(RGB, size=4, return_placement=True)[1]


@pytest.mark.parametrize(
    ("call", "ending"),
    [
        (lambda: tt.interpolate(GREY, 4, axes="H"), "name them with `tensortool.Named`"),
        (lambda: tt.interpolate(GREY, 4, fill=1), "; give `like`"),
        (lambda: tt.interpolate(GREY, 4, min_pixels=9, max_pixels=4), "than `max_pixels`"),
        (
            lambda: tt.interpolate(FLOATS, 4, labels=True, mode="bilinear"),
            "`argmax` makes labels of class scores",
        ),
        (
            lambda: tt.resize(GREY, 4, argmax=0, labels=True),
            "leave out `labels=True` and `premultiply_alpha=True`",
        ),
        (
            lambda: tt.resize(GREY, spacing=1, align_corners=True),
            "`recompute_scale_factor=True` to take only the size from the spacing",
        ),
        (lambda: tt.adaptive_max_pool(GREY, 2, axes="H"), "with `tensortool.Named`"),
        (lambda: tt.max_unpool(FLOATS, INDICES, 2, axes=("H", "W")), "with `tensortool.Named`"),
        (lambda: tt.flatten(GREY, "H"), "with `tensortool.Named`"),
        (lambda: tt.unflatten(np.zeros(5), 0, (2, 2)), "1 is left over, such as a class token"),
        (
            lambda: tt.prepare(RGB, fill="mean", pad=9),
            '`fill="mean"` needs `mean`; or give the fill as a number',
        ),
        (
            lambda: tt.prepare(RGB, mean=0.5, dtype="uint8"),
            'give `dtype="float32"`, or leave them out',
        ),
        (lambda: tt.prepare(RGB, pad=4), "give `long_side=4` or less, or a larger `pad`"),
        (lambda: tt.prepare("two.npz"), "with `tensortool.load(..., key=...)`: 'a', 'b'"),
        (lambda: placement().undo(GREY, argmax="C"), "with `tensortool.Named`"),
        (lambda: tt.load("two.npz"), "pick one with `key`: 'a', 'b'"),
        (lambda: tt.load("grey.npy", layout="HWC"), "names with commas between them"),
        (lambda: tt.load("grey.npy", max_memory=1), "raise `max_memory` if this machine has room"),
        (lambda: tt.load("grey.npy", slice={"H": 0}), "name them with `layout`"),
        (
            lambda: tt.save("x.png", FLOATS[0, 0]),
            '`normalize="minmax"` or `normalize=(LO, HI)`, or write .tif or .npy',
        ),
        (
            lambda: tt.save("x.jpg", np.zeros((9, 9, 9), np.uint8)),
            "write .tif or .npy, or name the axes with `tensortool.Named`",
        ),
        (
            lambda: tt.pyramid(GREY, "x.png"),
            "give `path` a name that ends in .ome.zarr, .ome.tif or, for a COG, .tif",
        ),
        (lambda: tx.resize(xr.DataArray(GREY), 4, fill=1), "; give `like`"),
        (lambda: functional.interpolate(FLOATS, 4, recompute_scale_factor=True), "size is given"),
    ],
)
def test_an_error_names_only_what_its_function_takes(call, ending):
    with pytest.raises(tt.TensorToolError) as caught:
        call()
    text = str(caught.value)
    assert text.endswith(ending)
    assert not re.search(r"--|-o\b|\bpipe\b|\0", text)
    assert str(pickle.loads(pickle.dumps(caught.value))) == text


@pytest.mark.parametrize("name", ["--x", "--layout", "a --key b.npy", "-o"])
def test_the_name_of_a_file_stays_as_it_is(name):
    for call in (tt.load, lambda path: tt.prepare(iter([path]))):
        with pytest.raises(FileError, match=f"{name}: cannot be read"):
            call(name)
    with pytest.raises(tt.TensorToolError, match=name):
        tt.save(f"{name} /x.npy", GREY)


def test_a_quoted_name_stays_as_it_is():
    with pytest.raises(ValueError, match="'a --axes b'"):
        tt.interpolate(tt.Named(GREY, "HW"), 4, axes=["a --axes b"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("--slice T=::-1", '`slice={"T": slice(None, None, -1)}`'),
        ("choose one with --slice 1=0", "choose one with `slice={1: 0}`"),
        ("--frame 0; or --axes h,w", '`axes=("h", "w")`'),
        ("--layout CHW", '`tensortool.Named(x, "CHW")`'),
        ("--no-labels blends them", "`labels=False` blends them"),
        ("give one file at a time, or pipe .npy arrays", "give one file at a time"),
        ("--verbose shows where", None),
    ],
)
def test_spellings(text, expected):
    assert Call(frozenset(["slice", "axes", "labels"])).hint(text) == expected


def test_a_warning_is_respelt_too():
    with pytest.warns(UserWarning, match=r"; `normalize=\(LO, HI\)` fixes them"):
        tt.save("x.png", np.eye(8), colormap="viridis")
