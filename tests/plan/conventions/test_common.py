"""What holds for every convention."""

import pickle
import subprocess
import sys

import cv2
import dask.array
import numpy as np
import PIL.Image
import pytest
import scipy.ndimage
import skimage.transform
import torch
from click.testing import CliRunner

import tensortool as tt
from tensortool.backends.devices import backend
from tensortool.cli.main import program
from tensortool.errors import OptionError, OptionTypeError, ShapeError
from tensortool.inspection.identify.candidates import rare, usual
from tensortool.plan.centres import plan_centres
from tensortool.plan.conventions import convention_named
from tensortool.plan.conventions.common import add_repeatedly
from tensortool.plan.passes import Arithmetic
from tests.plan.conventions.libraries import noise


def test_repeated_addition_keeps_its_rounding_errors():
    rng = np.random.default_rng(1)
    for in_length, out_length in rng.integers(1, 30_000, (200, 2)):
        step = in_length / out_length
        sums = np.cumsum([step / 2, *np.full(out_length, step)])
        for count in rng.integers(out_length, size=5):
            assert add_repeatedly(step / 2, step, int(count)) == sums[count]


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(("shape", "size"), [((90, 7), (31, 1)), ((13, 200), (58, 77))])
def test_tables_are_the_same_in_any_range(dtype, shape, size):
    for candidate in usual(size, np.dtype(dtype)):
        plan = candidate.resize(size).plan(shape, np.dtype(dtype), (0, 1))
        assert pickle.loads(pickle.dumps(plan)) == plan
        for _, sampler, _ in plan.passes:
            whole = sampler.taps(0, sampler.out_length)
            assert (whole.weight is None) == (plan.arithmetic is Arithmetic.PICK), candidate
            assert (np.diff([whole.first, whole.last]) >= 0).all(), candidate
            assert 1 <= whole.count.min() <= whole.count.max() <= sampler.reach, candidate
            for output in range(0, sampler.out_length, 7):
                row, count = sampler.taps(output, output + 1), whole.count[output]
                assert (row.first[0], row.count[0]) == (whole.first[output], count), candidate
                if whole.weight is not None:
                    assert np.array_equal(row.weight[0, :count], whole.weight[output, :count])


@pytest.mark.parametrize(("length", "size"), [(1, 3), (2, 1), (2, 5), (3, 2), (40, 1), (40, 3)])
def test_the_shortest_axes_give_tables_that_kernels_can_take(length, size):
    dtype = np.dtype(np.float32)
    for candidate in usual((size,), dtype):
        plan = candidate.resize((size,)).plan((length,), dtype, (0,))
        taps, centres = (
            each.samplers[0].taps(0, size) for each in (plan, plan_centres(plan, plan, dtype))
        )
        assert (np.diff([taps.first, taps.last, centres.first]) >= 0).all(), candidate
        assert 1 <= taps.count.min() <= taps.count.max() <= plan.samplers[0].reach, candidate
        if plan.arithmetic is Arithmetic.PICK:
            assert taps.count.max() == 1, candidate
            assert 0 <= taps.first[0] <= taps.first[-1] < length, candidate


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("size", "hole", "holes"), [(4, 1, []), (4, 4, [0]), (4, 9, []), (64, 4, [8, 9])]
)
def test_a_gaussian_keeps_out_of_holes(mode, size, hole, holes):
    x = np.full(32, 7, np.float32)
    x[hole] = -9999
    result = tt.interpolate(x, size, mode=mode, antialias=True, convention="skimage", nodata=-9999)
    expected = np.full(size, 7.0)
    expected[holes] = -9999
    np.testing.assert_allclose(result, expected, rtol=1e-6)


def test_prepare_blurs_a_nearest_mode_only_on_request():
    picture = noise(np.random.default_rng(1), (21, 30, 3), np.uint8)
    options = {"size": 7, "mode": "nearest", "convention": "skimage", "dtype": np.uint8}
    expected = skimage.transform.resize(picture, (7, 7), order=0)
    assert np.array_equal(tt.prepare(picture, **options), expected.transpose(2, 0, 1))


@pytest.mark.parametrize(
    ("convention", "options", "message"),
    [
        ("pillow", {"mode": "nearest-exact"}, "no mode nearest-exact"),
        ("pillow", {"mode": "linear", "align_corners": True}, "cannot align corners"),
        ("pillow", {"antialias": True}, "cannot antialias"),
        ("opencv", {"mode": "lanczos"}, "no mode lanczos"),
        ("opencv", {"mode": "linear", "antialias": True}, "cannot antialias"),
        ("opencv", {"mode": "cubic", "align_corners": True}, "cannot align corners"),
        ("opencv", {"mode": "area", "size": 0}, "at least 1"),
        ("onnx", {"mode": "area"}, "no mode area"),
        ("onnx", {"antialias": True}, "cannot antialias"),
        ("tensorflow", {"mode": "linear", "align_corners": True}, "cannot align corners"),
        ("tensorflow-1", {"mode": "linear", "antialias": True}, "cannot antialias"),
        ("tensorflow-1", {"mode": "lanczos"}, "no mode lanczos"),
        ("scipy", {"mode": "linear", "antialias": True}, "cannot antialias"),
        ("scipy", {"mode": "linear", "align_corners": False}, "always aligns corners"),
        ("skimage", {"mode": "area"}, "no mode area"),
        ("skimage", {"mode": "cubic", "align_corners": True}, "cannot align corners"),
        ("pillow-9", {}, "no convention 'pillow-9'.*pillow-11"),
    ],
)
def test_what_a_library_lacks_is_refused(convention, options, message):
    with pytest.raises(OptionError, match=message):
        tt.interpolate(np.zeros((4, 4)), convention=convention, **{"size": 3} | options)


@pytest.mark.parametrize("convention", ["pillow", "opencv"])
def test_image_libraries_refuse_three_axes(convention):
    with pytest.raises(ShapeError, match="one or two axes"):
        tt.interpolate(np.zeros((4, 4, 4)), 3, mode="trilinear", convention=convention)


@pytest.mark.parametrize("size", [(171, 90), (700, 233)])
@pytest.mark.parametrize(
    ("convention", "mode"),
    [
        ("pillow", "nearest"),
        ("pillow", "bicubic"),
        ("opencv", "area"),
        ("onnx", "bicubic"),
        ("tensorflow", "area"),
        ("scipy", "bicubic"),
    ],
)
def test_bands_and_dask_chunks_change_nothing(tmp_path, convention, mode, size):
    image = noise(np.random.default_rng(1), (601, 203, 3), np.uint8)
    options = {"size": size, "mode": mode, "axes": (0, 1), "convention": convention}
    whole = tt.interpolate(image, **options)
    lazy = tt.interpolate(dask.array.from_array(image, (150, 70, 3)), **options)
    assert np.array_equal(lazy.compute(scheduler="synchronous"), whole)

    source, target = str(tmp_path / "in.npy"), str(tmp_path / "out.npy")
    np.save(source, image)
    words = f"--size {size[0]},{size[1]} --mode {mode} --axes 0,1 --convention {convention}"
    arguments = ["upsample", source, *words.split(), "--max-memory", "320K", "-o", target]
    result = CliRunner().invoke(program, arguments)
    assert result.exit_code == 0, result.output
    assert np.array_equal(np.load(target), whole)


@pytest.mark.parametrize("factors", [None, (0.3691,)])
@pytest.mark.parametrize(
    "name", ["onnx", "onnxruntime", "tensorflow", "tensorflow-1", "scipy", "skimage"]
)
def test_a_ramp_shows_where_a_sampler_says_that_its_outputs_lie(name, factors):
    ramp = np.arange(200, dtype=np.float32)
    for candidate in usual((73,), ramp.dtype) + rare(ramp.dtype):
        if candidate.convention.name != name:
            continue
        resize = candidate._replace(factors=factors).resize((73,))
        plan = resize.plan(ramp.shape, ramp.dtype, (0,))
        placement = plan.samplers[0].placement
        (read,) = backend("cpu").apply(plan, ramp, 1)
        errors = (read - placement.step * np.arange(len(read)) - placement.offset)[10:-10]
        # Picks that start from the first sample count as half-pixel, and so lag behind.
        tolerance = placement.step / 2 + 0.5 if candidate.how.mode == "nearest" else 0.05
        assert max(abs(half.mean()) for half in np.array_split(errors, 2)) < tolerance, candidate


@pytest.mark.parametrize("name", ["torch", "torch-float", "pillow", "opencv", "scipy", "skimage"])
def test_the_call_that_a_convention_names_gives_its_result(name):
    picture, size = noise(np.random.default_rng(1), (21, 30, 3), np.uint8), (13, 41)
    libraries = {"torch": torch, "PIL": PIL, "cv2": cv2, "scipy": scipy, "skimage": skimage}
    for candidate in usual(size, picture.dtype):
        if candidate.convention.name != name or candidate.how.mode == "average":
            continue
        is_float = name == "skimage" or (name, candidate.how.mode) == ("torch", "area")
        x = array = picture.astype(np.float32) if is_float else picture
        plan = candidate.resize(size).plan(array.shape, array.dtype, (0, 1))
        if name == "pillow":
            x = PIL.Image.fromarray(array)
        elif name.startswith("torch"):
            x = torch.from_numpy(array).permute(2, 0, 1)[None].contiguous()
        result = eval(candidate.call(size), {"x": x, "np": np, **libraries})
        result = result[0].permute(1, 2, 0) if name.startswith("torch") else result
        (ours,) = backend("cpu").apply(plan, array, 1)
        assert np.abs(np.asarray(result).astype(float) - ours).max() <= 1, candidate


def test_names():
    for name, full_name in [("pillow", "Pillow-13"), ("opencv", "opencv-5.1")]:
        assert convention_named(name) is convention_named(full_name)
    with pytest.raises(OptionError, match="has no attributes"):
        convention_named("pillow", ["mode=linear"])
    with pytest.raises(OptionTypeError):
        tt.interpolate(np.zeros(4), 3, convention=tt.Onnx)


def test_a_convention_is_imported_only_when_asked_for():
    script = """
import sys, tensortool.plan.conventions
assert "numpy" not in sys.modules
import tensortool.api.functions
print(*(name.split(".")[-1] for name in sys.modules if ".conventions." in name))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["torch"]
