"""The four transforms on one input, against PyTorch."""

import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

from tests.cli.arrays import from_bytes, noise, to_bytes
from tests.support.posix import needs_posix, skip_without_posix

BATCH = noise(2, 3, 10, 14)
PHOTO = noise(20, 30, 3, dtype=np.uint8)


def transformed(cli, line, *arrays):
    result = cli(line, stdin=to_bytes(*arrays))
    assert result.status == 0, result.stderr
    return from_bytes(result.stdout)


@pytest.mark.parametrize(
    ("flags", "arguments"),
    [
        ("--size 7,20", {"size": (7, 20)}),
        ("--output-size 8x8 --mode area", {"size": 8, "mode": "area"}),
        ("--size none,5", {"size": (10, 5)}),
        ("--short-side 4", {"size": (4, 5)}),
        ("--scale-factor 1.7,2 --mode BICUBIC", {"scale_factor": (1.7, 2), "mode": "bicubic"}),
        (
            "--scale-factor 1.75 --mode bilinear --recompute-scale-factor",
            {"scale_factor": 1.75, "mode": "bilinear", "recompute_scale_factor": True},
        ),
        (
            "--size 17 --mode bilinear --align-corners",
            {"size": 17, "mode": "bilinear", "align_corners": True},
        ),
        ("--size 4 --mode linear --antialias", {"size": 4, "mode": "bilinear", "antialias": True}),
    ],
)
def test_upsample(cli, flags, arguments):
    (result,) = transformed(cli, f"upsample {flags}", BATCH)
    expected = functional.interpolate(torch.from_numpy(BATCH), **arguments)
    np.testing.assert_allclose(result, expected, atol=255e-5, rtol=0)


def test_an_image_keeps_its_layout_and_has_pytorchs_pixels(cli):
    Image.fromarray(PHOTO).save("in.png")
    assert cli("upsample in.png --scale-factor 2 --mode bicubic -o out.png") == (0, b"", "")
    tensor = torch.from_numpy(PHOTO).permute(2, 0, 1)[None]
    expected = functional.interpolate(tensor, scale_factor=2, mode="bicubic")[0].permute(1, 2, 0)
    np.testing.assert_array_equal(Image.open("out.png"), expected)


def test_dtype_sets_the_type_of_the_work_too(cli):
    line = "upsample --size 4 --mode linear --dtype"
    (wide,) = transformed(cli, f"{line} float32", np.array([0, 1], np.uint8))
    np.testing.assert_array_equal(wide, np.float32([0, 0.25, 0.75, 1]), strict=True)
    (narrow,) = transformed(cli, f"{line} uint8", np.float32([-10, 400]))
    np.testing.assert_array_equal(narrow, np.uint8([0, 92, 255, 255]), strict=True)


def test_normalize_comes_before_rounding_to_dtype(cli):
    line = "unflatten --dim 0 --sizes 1,3 --normalize 0,1 --dtype uint16 -o out.png"
    transformed(cli, line, np.float32([0, 0.2, 1]))
    np.testing.assert_array_equal(Image.open("out.png"), [[0, 13107, 65535]])


def test_premultiplied_alpha_keeps_hidden_colours_out(cli):
    red_then_clear_green = np.uint8([[[255, 0, 0, 255], [0, 255, 0, 0]]])
    line = "upsample --layout HWC --size 1,4 --mode bilinear --premultiply-alpha"
    (result,) = transformed(cli, line, red_then_clear_green)
    assert result[0].tolist() == [[255, 0, 0, 255], [255, 0, 0, 191], [255, 0, 0, 64], [0] * 4]


@pytest.mark.parametrize(
    ("options", "channels", "is_noted"),
    [
        ("--convention pillow --mode bilinear", 4, True),
        ("--convention pillow-11 --mode bilinear", 2, True),
        ("--convention pillow --mode bilinear", 3, False),
        ("--convention pillow --mode bilinear --premultiply-alpha", 4, False),
        ("--convention pillow --mode nearest", 4, False),
        ("--convention torch --mode bilinear", 4, False),
    ],
)
def test_blending_alpha_unlike_pillow_is_noted(cli, options, channels, is_noted):
    image = to_bytes(np.ones((2, 2, channels), np.uint8))
    result = cli(f"upsample --layout HWC --size 4,4 {options}", stdin=image)
    assert (result.status, "weights colours by alpha" in result.stderr) == (0, is_noted)


def test_a_mask_keeps_its_labels_unless_it_is_blended(cli):
    mask = Image.fromarray(np.uint8([[0, 1], [2, 1]]), "P")
    mask.putpalette([0, 0, 0, 200, 0, 0, 0, 200, 0])
    mask.save("mask.png")
    cli("upsample mask.png --size 2,4 -o kept.png")
    cli("upsample mask.png --size 2,4 --mode bilinear -o blended.png")
    assert np.asarray(Image.open("kept.png")).tolist() == [[0, 0, 1, 1], [2, 2, 1, 1]]
    assert Image.open("blended.png").mode == "RGB"


def test_nearest_is_not_overruled_by_an_onnx_attribute(cli):
    line = "upsample --size 4 --convention onnx --attribute mode=linear"
    (blended,) = transformed(cli, line, np.float32([0, 1]))
    assert blended.tolist() == [0, 0.25, 0.75, 1]
    refused = cli(f"{line} --mode nearest", stdin=to_bytes(np.float32([0, 1])))
    assert (refused.status, "attribute mode is linear" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("suffix", "idle"), [("npy", ["--quality", "--compression"]), ("npz", ["--quality"])]
)
def test_settings_that_an_array_format_lacks_are_noted(cli, suffix, idle):
    line = f"upsample --size 4 --quality 9 --compression 9 -o out.{suffix}"
    assert cli(line, stdin=to_bytes(BATCH)).stderr.splitlines() == [
        f"tensortool upsample: note: {flag} has no effect on {suffix.upper()}" for flag in idle
    ]


def test_axis_names_run_together_get_a_hint(cli):
    result = cli("upsample --size 4 --layout NCHW --axes HW", stdin=to_bytes(BATCH))
    assert "the names are N,C,H,W" in result.stderr
    assert "write H,W" in result.stderr


def test_peaks_alone(cli):
    line = "adaptive-maxpool --size 2 --peaks - -o /dev/null"
    result = cli(line, stdin=to_bytes(np.int16([3, 1, 4, 5])))
    assert result.stdout.decode().splitlines() == ["cell_0,value,peak_0", "0,3,0", "1,5,3"]


def test_unflatten(cli):
    (by_number,) = transformed(cli, "unflatten --dim -1 --sizes 2,-1", BATCH)
    (by_name,) = transformed(cli, "unflatten --layout NCHB --dim B --sizes B1=2,B2=7", BATCH)
    np.testing.assert_array_equal(by_number, BATCH.reshape(2, 3, 10, 2, 7), strict=True)
    np.testing.assert_array_equal(by_name, by_number, strict=True)


def test_pool_and_unpool_by_files(cli):
    transformed(cli, "adaptive-maxpool --size 5,7 --indices i.npy -o v.npy", BATCH)
    values, indices = functional.adaptive_max_pool2d(torch.from_numpy(BATCH), (5, 7), True)
    assert Path("v.npy").read_bytes() == to_bytes(values.numpy())
    assert Path("i.npy").read_bytes() == to_bytes(indices.numpy())
    np.save("x.npy", BATCH)
    for size in ("--kernel-size 2", "--output-size 10,14", "--size-from x.npy"):
        (result,) = transformed(cli, f"max-unpool v.npy --indices i.npy {size}")
        np.testing.assert_array_equal(result, functional.max_unpool2d(values, indices, 2))


def test_one_index_map_may_go_to_a_new_directory(cli):
    np.save("x.npy", BATCH)
    assert cli("adaptive-maxpool x.npy --size 5,7 --indices maps/ -o v.npy").status == 0
    assert np.load("maps/x.npy").shape == np.load("v.npy").shape


def test_streams_of_pairs(cli):
    arrays = [noise(6, 6, seed=seed) for seed in range(3)]
    pairs = transformed(cli, "adaptive-maxpool --size 1 --indices -", *arrays)
    assert [each.item() for each in pairs] == [n for a in arrays for n in (a.max(), a.argmax())]
    expected = [np.where(array == array.max(), array, 0) for array in arrays]
    np.testing.assert_array_equal(
        transformed(cli, "max-unpool --size 6,6 --indices -", *pairs), expected
    )
    Path("maps.npy").write_bytes(to_bytes(*pairs[1::2]))
    np.testing.assert_array_equal(
        transformed(cli, "max-unpool --size 6,6 --indices maps.npy", *pairs[::2]), expected
    )


def test_peaks(cli):
    transformed(cli, "adaptive-maxpool --size 1 --peaks p.csv", np.float32([[1, 2, 3], [4, 9, 5]]))
    assert np.loadtxt("p.csv", delimiter=",", skiprows=1).tolist() == [0, 0, 9, 1, 1]


def test_an_image_through_standard_input_and_output(cli):
    encoded = io.BytesIO()
    Image.fromarray(PHOTO).save(encoded, "png")
    result = cli("upsample --scale-factor 1 --format bmp", stdin=encoded.getvalue())
    np.testing.assert_array_equal(Image.open(io.BytesIO(result.stdout), formats=["bmp"]), PHOTO)


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("upsample x.npy", 2, "give one of --size"),
        ("upsample x.npy --size 4 --short-side 4", 2, "give one of --size"),
        ("upsample x.npy --size 1920x1080", 2, "1080,1920"),
        ("upsample missing.npy --size 4,4 --axes 0", 2, "--axes has 1"),
        ("adaptive-maxpool missing.npy --size 4 --axes 0,1,2,3", 2, "three different"),
        ("upsample x.npy --size 0", 2, "at least 1"),
        ("upsample x.npy --size 4 4 -o out.npy", 2, "write sizes with commas"),
        ("upsample x.npy --size 4 new.npy", 2, "put -o before it"),
        ("upsample --size 4 -o new/", 2, "--files-from -"),
        ("upsample missing.npy --size 4, --axes 0,1", 2, "call for 1 axis,"),
        ("upsample --size-from . -o out.npy", 2, "standard input has no name"),
        ("adaptive-maxpool --size 2 --indices . -o out.npy", 2, "standard input has no name"),
        ("upsample missing.npy --size 4 --align-corners", 2, "align"),
        ("upsample x.npy --size 4 --mode bilinaer", 2, "bilinear"),
        ("upsample x.npy --size 4 --convention gimp", 2, "gimp"),
        ("upsample x.npy --size 4 -o out.xyz", 2, "names no format"),
        ("upsample x.npy --size 4 --colormap nosuch -o out.png", 2, "nosuch"),
        ("upsample x.npy --size 4 --null", 2, "--files-from"),
        ("upsample x.npy --size 4 --report -", 2, "share standard output"),
        ("upsample x.npy --size 4 --report x.npy -o out.npy", 2, "one of the job's inputs"),
        ("upsample x.npy --size 4 --overwrite --skip-existing", 2, "contradict"),
        ("upsample --size-from -", 2, "share standard input"),
        ("upsmaple x.npy", 2, "the commands are resize, upsample"),
        ("adaptive-maxpool x.npy --size 2 --indices i.png -o out.npy", 2, "int64"),
        ("adaptive-maxpool x.npy --size 2 --indices ./out.npy -o out.npy", 2, "one file"),
        ("max-unpool x.npy --indices x.npy", 2, "output size"),
        ("max-unpool x.npy --indices x.npy --size 4 --size-from x.npy", 2, "either"),
        ("unflatten x.npy --dim 0 --sizes -1,-1", 2, "only one"),
        ("upsample missing.npy --size 4 -o out.npy", 1, "missing.npy: cannot be read"),
        ("upsample missing.npy --size 4 -o out.npy --dry-run", 1, "no such file"),
        ("upsample text.npy --size 4 -o out.npy", 1, "text.npy: it is neither"),
        ("upsample --size 4 -o out.npy", 1, "standard input: it is empty"),
        ("upsample x.npy --size 4 -o no/out.npy", 1, "does not exist"),
        ("upsample x.npy --size-from missing.png", 1, "--size-from missing.png"),
        ("upsample x.npy --size 4 --layout HWC", 1, "(2, 3, 10, 14) has 4"),
        ("upsample x.npy --size 99999999 -o out.npz", 1, "the disk has"),
        ("upsample x.npy --size 4 -o ./x.npy", 1, "--overwrite"),
        ("upsample x.npy --size 4 -o link.npy", 1, "--overwrite"),
        ("upsample two.npy --size 4 -o out.npy", 1, "several arrays"),
        ("adaptive-maxpool x.npy --size 2 --indices x.npy -o out.npy", 1, "only -o may replace"),
        ("adaptive-maxpool x.npy --size 2 --indices no/i.npy -o out.npy", 1, "does not exist"),
        ("unflatten x.npy --dim 1 --sizes 2,2 -o out.npy", 1, "x.npy: axis 1 has length 3"),
        ("max-unpool x.npy --indices two.npy --size 20,20 -o out.npy", 1, "int64"),
        ("max-unpool x.npy --indices far.npy --size 20,20 -o out.npy", 1, "index 400"),
        ("max-unpool x.npy --indices gone.npy --size 20,20 -o out.npy", 1, "--indices gone.npy"),
    ],
)
def test_a_failure_names_its_cause_and_changes_nothing(cli, line, status, cause):
    np.save("x.npy", BATCH)
    np.save("far.npy", np.full(BATCH.shape, 400))
    Path("text.npy").write_text("1 2 3\n")
    Path("two.npy").write_bytes(to_bytes(BATCH, BATCH))
    Path("out.npy").write_text("earlier")
    if "link.npy" in line:
        skip_without_posix("symbolic links")
        Path("link.npy").symlink_to("x.npy")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = cli(line)
    assert (result.status, result.stdout) == (status, b"")
    assert cause in result.stderr
    assert result.stderr.count("error:") == 1
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_repeated_slice_adds_to_the_first(cli):
    np.save("x.npy", BATCH)
    assert cli("flatten x.npy --slice 0=1 --slice 1=2 -o out.npy").status == 0
    np.testing.assert_array_equal(np.load("out.npy"), BATCH[1, 2].ravel())
    assert "twice" in cli("flatten x.npy --slice 0=1 --slice 0=0 -o out.npy").stderr


def test_values_without_their_index_map(cli):
    result = cli("max-unpool --indices - --size 20,20", stdin=to_bytes(BATCH))
    assert result.status == 1
    assert "ends without an index map" in result.stderr


def test_replacing_and_keeping_a_named_output(cli):
    np.save("x.npy", BATCH)
    for flags, size in [("--size 2", 2), ("--size 3", 3), ("--size 3 --skip-existing", 3)]:
        assert cli(f"upsample x.npy {flags} -o y.npy").status == 0
        assert np.load("y.npy").shape[-1] == size
    assert cli("upsample x.npy --size 5 -o x.npy --overwrite").status == 0
    assert np.load("x.npy").shape == (2, 3, 5, 5)


def test_quiet_verbose_and_report(cli):
    np.save("x.npy", PHOTO)
    line = "upsample x.npy --size 2 -o y.npy"
    assert "--layout" in cli(line).stderr
    assert cli(line, "--quiet").stderr == ""
    result = cli(line, "--verbose", "--report", "-")
    assert "device cpu" in result.stderr
    assert "x.npy (20, 30, 3) uint8 -> y.npy (2, 2, 3) uint8" in result.stderr
    assert json.loads(result.stdout)["output_shape"] == [2, 2, 3]


@needs_posix("names of any bytes")
def test_a_name_cannot_control_the_terminal(cli):
    result = cli("upsample", "--size", "2", os.fsdecode(b"\x1b[2J\n\xff.npy"))
    assert result.stderr.startswith(r"tensortool upsample: error: \x1b[2J\n\udcff.npy: ")


def test_a_bug_gives_a_traceback_only_when_verbose(cli, monkeypatch):
    monkeypatch.setattr(os, "replace", lambda *_: 1 / 0)
    line = "unflatten --dim 0 --sizes -1 -o out.npy"
    plain, verbose = (cli(line, *extra, stdin=to_bytes(BATCH)) for extra in ([], ["-v"]))
    assert (plain.status, "ZeroDivisionError" in plain.stderr) == (1, True)
    assert ("Traceback" in plain.stderr, "Traceback" in verbose.stderr) == (False, True)


def test_the_type_that_is_shown_is_said_to_be_that_before_shading(cli):
    said = cli("upsample --size 4 --normalize minmax -v", stdin=to_bytes(BATCH)).stderr
    assert "float32, before --normalize" in said
