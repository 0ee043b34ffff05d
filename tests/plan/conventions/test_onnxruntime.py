from typing import get_args

import numpy as np
import pytest

import tensortool as tt
from tensortool.plan.conventions.onnx import Transformation
from tests.plan.conventions.libraries import (
    ONNX_FILTERS,
    assert_within,
    noise,
    onnxruntime_resize,
    size_pairs,
)

# onnxruntime refuses exclude_outside where it would change nothing.
NODES = [
    node
    for node in ONNX_FILTERS
    if not node.get("exclude_outside") or node["antialias"] or node["mode"] == "cubic"
]
CASES = 3


def check(array, size, factors, attributes, tolerance=1e-5):
    result = tt.interpolate(array, size, factors, convention=tt.OnnxRuntime(**attributes))
    expected = onnxruntime_resize(array, size, factors, **attributes)
    tolerance *= attributes["mode"] != "nearest"
    assert_within(result, expected, tolerance, (array.shape, size, factors, attributes))


@pytest.mark.parametrize("transformation", get_args(Transformation))
@pytest.mark.parametrize("request_kind", ["size", "factors", "not_larger", "not_smaller"])
def test_random_sizes(transformation, request_kind):
    rng = np.random.default_rng(1)
    for node in NODES:
        attributes = node | {"coordinate_transformation_mode": transformation}
        for shape, size in size_pairs(rng, CASES):
            factors = None
            if request_kind == "factors":
                shape = np.add(shape, 10)
                size, factors = None, tuple((rng.integers(1, 25, 2) / 10).tolist())
            elif request_kind != "size":
                shape, size = rng.integers(20, 60, (2, 2)).tolist()
                attributes["keep_aspect_ratio_policy"] = request_kind
            check(noise(rng, shape, np.float32), size, factors, attributes)


@pytest.mark.parametrize("factors", [(1.01, 1.02), (1.01, 2)])
@pytest.mark.parametrize("antialias", [0, 1])
def test_scales_that_change_no_length(factors, antialias):
    array = noise(np.random.default_rng(2), (20, 30), np.float32)
    check(array, None, factors, {"mode": "linear", "antialias": antialias})


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((1, 2, 19, 23), (1, 2, 31, 11)),
        ((1, 19, 23, 3), (1, 31, 11, 3)),
        ((1, 1, 9, 10, 11), (1, 1, 13, 7, 17)),
    ],
)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.uint8, 1)])
@pytest.mark.parametrize("antialias", [0, 1])
def test_layouts_and_types(shape, size, dtype, tolerance, antialias):
    array = noise(np.random.default_rng(3), shape, dtype)
    check(array, size, None, {"mode": "linear", "antialias": antialias}, tolerance)


def test_a_length_is_worked_out_in_float32(cli):
    np.save("in.npy", np.arange(640, dtype=np.float32))
    attributes = (
        "--attribute coordinate_transformation_mode=asymmetric --attribute nearest_mode=floor"
    )
    cli(f"upsample in.npy --scale-factor 0.7 --convention onnxruntime {attributes} -o out.npy")
    node = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    expected = onnxruntime_resize(np.load("in.npy"), factors=[0.7], **node)
    assert len(expected) == 448
    assert np.array_equal(np.load("out.npy"), expected)
