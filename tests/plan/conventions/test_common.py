"""What holds for every convention."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import tensortool as tt
from tensortool.errors import OptionError, OptionTypeError, ShapeError
from tensortool.jobs.inspection.candidates import by_size
from tensortool.plan.conventions import convention_named
from tensortool.plan.conventions.common import add_repeatedly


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
    for candidate in by_size(size):
        plan = candidate.resize(size).plan(shape, np.dtype(dtype), (0, 1))
        assert pickle.loads(pickle.dumps(plan)) == plan
        for _, sampler, _ in plan.passes:
            whole = sampler.taps(0, sampler.out_length)
            assert (np.diff([whole.first, whole.last]) >= 0).all(), candidate
            assert 1 <= whole.count.min() <= whole.count.max() <= sampler.reach, candidate
            for output in range(0, sampler.out_length, 7):
                row, count = sampler.taps(output, output + 1), whole.count[output]
                assert (row.first[0], row.count[0]) == (whole.first[output], count), candidate
                if whole.weight is not None:
                    assert np.array_equal(row.weight[0, :count], whole.weight[output, :count])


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
import tensortool.ops.interpolate
print(*(name.split(".")[-1] for name in sys.modules if ".conventions." in name))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["torch"]
