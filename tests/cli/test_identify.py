import json
import os
import shlex
import subprocess

import numpy as np
import pytest
from PIL import Image

import tensortool as tt
from tests.plan.conventions import libraries
from tests.plan.conventions.libraries import noise, onnx_resize, opencv_resize, pillow_resize
from tests.support.oracle import torch_resize
from tests.support.posix import needs_posix

# Along both axes, the nearest modes of these sizes differ from library to library.
SHAPE, SIZE = (84, 62), (35, 46)


def image(dtype=np.uint8, shape=(*SHAPE, 3)):
    return noise(np.random.default_rng(1), shape, dtype)


@pytest.fixture
def identify(cli):
    """Return the options of the best matches, having checked that the first reproduces OUTPUT."""

    def run(source, target, *options):
        np.save("in.npy", source)
        np.save("out.npy", target)
        result = cli("identify", "in.npy", "out.npy", "--json", *options)
        assert result.status == 0, result.stderr
        found = json.loads(result.stdout, parse_constant=pytest.fail)
        errors = [(m["non_finite_mismatches"], m["max_error"]) for m in found["matches"]]
        assert errors == sorted(errors)
        best = found["matches"][0]
        words = shlex.split(best["options"])
        assert cli(best["command"], "in.npy", *words, "-o", "re.npy").status == 0
        error = np.nanmax(np.abs(np.load("re.npy").astype(float) - target))
        assert error == best["max_error"]
        return [match["options"] for match in found["matches"][: found["indistinguishable"]]]

    return run


@pytest.mark.parametrize("mode", libraries.PILLOW_FILTERS)
@pytest.mark.parametrize(
    ("name", "resize"), [("pillow", pillow_resize), ("pillow-11", libraries.pillow_11_resize)]
)
def test_pillow(identify, mode, name, resize):
    best = identify(image(), resize(image(), SIZE, mode))
    assert f"--size 35,46 --mode {mode} --convention {name}" in best
    assert len(best) == 1 or mode == "nearest"


@pytest.mark.parametrize("mode", libraries.OPENCV_FILTERS)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_opencv(identify, mode, dtype):
    best = identify(image(dtype), opencv_resize(image(dtype), SIZE, mode))
    assert f"--size 35,46 --mode {mode} --convention opencv" in best
    assert all(mode.removesuffix("-exact") in each.replace("average", "area") for each in best)


@pytest.mark.parametrize(
    ("options", "flags"),
    [({"mode": mode}, "") for mode in ("nearest", "nearest-exact", "bilinear", "bicubic", "area")]
    + [
        ({"mode": "lanczos", "antialias": True}, ""),
        ({"mode": "bicubic", "antialias": True}, " --antialias"),
        ({"mode": "bilinear", "align_corners": True}, " --align-corners"),
    ],
)
def test_torch(identify, options, flags):
    source = image(np.float32 if options["mode"] == "area" else np.uint8)
    best = identify(source, torch_resize(source, size=SIZE, **options))
    assert best[0] == f"--size 35,46 --mode {options['mode']}{flags} --convention torch"


@pytest.mark.parametrize(
    ("mode", "attributes"),
    [
        ("nearest", {"nearest_mode": "ceil"}),
        ("linear", {"coordinate_transformation_mode": "asymmetric"}),
        ("cubic", {"cubic_coeff_a": -0.5, "exclude_outside": 1}),
        ("cubic", {"keep_aspect_ratio_policy": "not_larger"}),
    ],
)
def test_onnx(identify, mode, attributes):
    source = image(np.float32, (32, 50))
    best = identify(source, onnx_resize(source, (21, 37), mode=mode, **attributes))
    ending = "".join(f" --attribute {name}={value}" for name, value in attributes.items())
    assert any(options.endswith(f"{mode} --convention onnx{ending}") for options in best)


def test_onnxruntime_where_the_reference_gives_another_length(identify):
    source, options = image(np.float32, (10,)), {"mode": "cubic", "scale_factor": 2.3}
    node = tt.OnnxRuntime(cubic_coeff_a=-0.5, coordinate_transformation_mode="asymmetric")
    best = identify(source, tt.interpolate(source, convention=node, **options))
    assert any("onnxruntime" in each and "cubic_coeff_a=-0.5" in each for each in best)


def test_average_comes_after_the_libraries_that_have_it(identify):
    volume = image(np.float32, (9, 10, 11))
    best = identify(volume, tt.interpolate(volume, (5, 4, 7), mode="average"))
    assert best == ["--size 5,4,7 --mode average --convention torch"]
    best = identify(volume[0], tt.interpolate(volume[0], (4, 7), mode="average"))
    assert "--mode area" in best[0]
    assert "--size 4,7 --mode average --convention torch" in best


@pytest.mark.parametrize(
    ("factors", "written"),
    [(0.7, "0.7"), (2 / 3, str(2 / 3)), ((1.3, 0.45), "1.3,0.45"), ((0.7312, 1.218), None)],
)
def test_scale_factors(identify, factors, written):
    best = identify(image(), torch_resize(image(), scale_factor=factors, mode="bicubic"))
    written = written or ",".join(map(str, factors))
    assert best == [f"--scale-factor {written} --mode bicubic --convention torch"]


def test_uneven_factors_on_an_image_too_large_to_try_whole(identify):
    source = image(np.float32, (400, 300, 1))
    best = identify(source, torch_resize(source, scale_factor=(0.9123, 1.1057), mode="bicubic"))
    assert best == ["--scale-factor 0.9123,1.1057 --mode bicubic --convention torch"]


def test_scale_factor_that_opencv_rounds_up(identify):
    best = identify(image(), opencv_resize(image(), None, "area", (0.45, 0.45)))
    assert best == ["--scale-factor 0.45,0.45 --mode area --convention opencv"]


@pytest.mark.parametrize(
    ("shape", "made_with", "given"),
    [
        ((50,), "--size 31", ""),
        ((9, 10, 11), "--size 5,14,7", ""),
        ((30, 5, 20), "--size 17,33 --axes 0,2", ""),
        ((30, 20), "--size 30,33", ""),
        ((30, 20), "--size 17 --axes 0", ""),
        ((7, 7, 3), "--size 12,5 --layout HWC", "--layout HWC"),
        ((7, 7, 3), "--size 12,5 --layout HWC", ""),
        ((2, 9, 8), "--size 5,13 --axes 2,1", "--axes 2,1"),
        ((20, 20), "--size 9,31 --dtype float32", ""),
    ],
)
def test_axes_and_types(cli, identify, shape, made_with, given):
    np.save("source.npy", image(shape=shape))
    cli("upsample", "source.npy", "--mode", "cubic", *made_with.split(), "-o", "made.npy")
    assert identify(image(shape=shape), np.load("made.npy"), *given.split())
    assert np.array_equal(np.load("re.npy"), np.load("made.npy"))


@pytest.mark.parametrize(
    ("given", "part"),
    [
        ("--layout THWC --slice T=1,W=-40:", np.s_[1, :, -40:]),
        ("--slice 0=0,1=::-1,3=2", np.s_[0, ::-1, :, 2]),
    ],
)
def test_layout_and_slice_are_for_the_input(identify, given, part):
    source = image(shape=(2, *SHAPE, 3))
    target = pillow_resize(np.ascontiguousarray(source[part]), SIZE, "lanczos")
    assert identify(source, target, *given.split())[0].endswith(given)


def test_a_slice_of_a_palette_images_colours(cli):
    picture = Image.fromarray(image()).quantize(64)
    picture.save("in.png")
    target = pillow_resize(np.asarray(picture.convert("RGB"))[..., 1], SIZE, "lanczos")
    np.save("out.npy", target)
    line = cli("identify in.png out.npy --slice C=1").stdout.decode().splitlines()[-1]
    cli(*shlex.split(line)[1:])
    assert np.array_equal(np.load("reproduced.npy"), target)


def test_bytes_converted_to_floats_afterwards(identify):
    best = identify(image(), pillow_resize(image(), SIZE, "bicubic").astype(np.float32))
    assert best == ["--size 35,46 --mode bicubic --convention pillow"]


def test_detail_in_a_flat_field_and_nan(identify):
    source = np.zeros((400, 400, 1), np.float32)
    source[50:54, 70:74, 0] = image(np.float32, (4, 4))
    source[200, 9] = np.nan
    options = {"mode": "bicubic", "antialias": True, "size": (333, 291)}
    best = identify(source, torch_resize(source, **options))
    assert "--size 333,291 --mode bicubic --antialias --convention torch" in best


def report(cli, source, target):
    np.save("my input.npy", source)
    np.save("out.npy", target)
    result = cli("identify", "my input.npy", "out.npy")
    assert result.status == 0
    return result.stdout.decode()


def test_the_printed_command_runs(cli):
    target = pillow_resize(image(), SIZE, "lanczos")
    *_, verdict, line = report(cli, image(), target).splitlines()
    assert verdict == "This reproduces OUTPUT exactly:"
    cli(*shlex.split(line)[1:])
    assert np.array_equal(np.load("reproduced.npy"), target)


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
@pytest.mark.parametrize("held", ["colours", "indices"])
def test_a_palette_is_read_as_the_output_needs(cli, mode, held):
    picture = Image.fromarray(image()).quantize(64)
    picture.save("in.png")
    source = np.asarray(picture.convert("RGB") if held == "colours" else picture)
    target = pillow_resize(source, SIZE, mode)
    np.save("out.npy", target)
    line = cli("identify in.png out.npy").stdout.decode().splitlines()[-1]
    assert cli(*shlex.split(line)[1:]).status == 0
    assert np.array_equal(np.load("reproduced.npy"), target)
    options = json.loads(cli("identify in.png out.npy --json").stdout)["matches"][0]["options"]
    assert line == f"tensortool upsample in.png {options} -o reproduced.npy"


@needs_posix("bash")
@pytest.mark.parametrize("name", ["it's $(a) é", "a\x1b[2J\n'\"\\b", "a\tb", "\udcffa\u202e"])
def test_a_shell_reads_the_file_name_back(cli, name):
    np.save(name, image())
    np.save("out.npy", image()[::2])
    line = cli("identify", f"{name}.npy", "out.npy").stdout.decode().splitlines()[-1]
    assert line.isprintable()
    script = f'tensortool() {{ printf %s "$2"; }}; {line}'
    assert subprocess.check_output(["bash", "-c", script]) == os.fsencode(f"{name}.npy")


@pytest.mark.parametrize(("levels", "verdict"), [(4, "Nothing fits"), (256, "within rounding")])
def test_one_level_is_rounding_except_between_labels(cli, levels, verdict):
    source = image() & (levels - 1)
    target = pillow_resize(source, SIZE, "nearest").copy()
    target[3, 4] ^= 1
    assert verdict in report(cli, source, target)


def test_errors_too_large_to_add_up_give_no_warning(cli, recwarn):
    assert "Nothing fits" in report(cli, np.full(3, 1.7e308), np.arange(9.0))
    assert not recwarn.list


def test_says_when_several_are_indistinguishable(cli):
    assert "indistinguishable" in report(cli, image(), image().repeat(2, 0).repeat(2, 1))


def test_says_when_nothing_fits(cli):
    assert "Nothing fits" in report(cli, image(), pillow_resize(image()[3:], SIZE, "bilinear"))


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "message"),
    [
        ((4, 4), float, [], "same number of axes"),
        ((2, 2, 2, 2), float, [], "at most three"),
        ((4, 4, 2, 2), float, ["--axes", "3"], "differ along axes 2, 3"),
        ((4, 4, 0, 2), float, [], "no values"),
        ((4, 4, 2, 2), complex, [], "cannot be resized"),
    ],
)
def test_pairs_that_no_resize_joins(cli, shape, dtype, options, message):
    np.save("in.npy", np.zeros((4, 4, 4, 4)))
    np.save("out.npy", np.zeros(shape, dtype))
    result = cli("identify", "in.npy", "out.npy", *options)
    assert (result.status, result.stdout) == (1, b"")
    assert message in result.stderr
