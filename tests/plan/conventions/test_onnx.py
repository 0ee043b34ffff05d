import importlib
import pickle
from typing import get_args

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as conformance

import tensortool as tt
from tensortool.errors import OptionError, ShapeError
from tensortool.plan.conventions.onnx import Transformation
from tests.plan.conventions.libraries import ONNX_FILTERS, assert_within, noise, onnx_resize


def conformance_cases():
    # Importing one operator's module registers its cases; `collect_testcases` imports them all.
    importlib.import_module("onnx.backend.test.case.node.resize")
    return [case for case in conformance._NodeTestCases if case.name.startswith("test_resize")]


CASES = conformance_cases()


def test_the_conformance_cases_are_found():
    assert len(CASES) >= 39


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_conformance(case):
    (node,) = case.model.graph.node
    attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    if "tf_crop_and_resize" in case.name:
        with pytest.raises(OptionError, match="tf_crop_and_resize is not supported"):
            tt.Onnx(**attributes)
        return
    ((values, (expected,)),) = case.data_sets
    inputs = dict(zip(filter(None, node.input), values, strict=True))
    convention = tt.Onnx(**attributes)
    result = tt.interpolate(
        inputs["X"], inputs.get("sizes"), inputs.get("scales"), convention=convention
    )
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(result, expected, rtol=case.rtol, atol=case.atol)


@pytest.mark.parametrize("transformation", get_args(Transformation))
@pytest.mark.parametrize("request_kind", ["size", "factors", "not_larger", "not_smaller"])
def test_random_sizes_against_the_reference(transformation, request_kind):
    rng = np.random.default_rng(1)
    for filter_attributes in ONNX_FILTERS:
        # With powers of two the reference's coordinates are exact enough. One that lands just
        # past a whole number makes it read a window one sample early.
        array = noise(rng, 2 ** rng.integers(3, 6, 2), np.float32)
        attributes = filter_attributes | {"coordinate_transformation_mode": transformation}
        size, factors = tuple(rng.integers(3, 50, 2).tolist()), None
        if request_kind == "factors":
            size, factors = None, tuple(rng.uniform(0.2, 2.5, 2).tolist())
        elif request_kind != "size":
            attributes["keep_aspect_ratio_policy"] = request_kind
        result = tt.interpolate(array, size, factors, convention=tt.Onnx(**attributes))
        expected = onnx_resize(array, size, factors, **attributes)
        assert_within(result, expected, 1e-5, (array.shape, size, factors, attributes))


@pytest.mark.parametrize(("shape", "size"), [((16,), (7,)), ((4, 8, 16), (7, 3, 20))])
def test_one_and_three_axes(shape, size):
    array = noise(np.random.default_rng(2), shape, np.float32)
    result = tt.interpolate(array, size, mode="cubic", antialias=True, convention="onnx")
    assert_within(result, onnx_resize(array, size, mode="cubic", antialias=1), 1e-5, shape)


def test_scales_are_float32():
    array = np.zeros(10, np.float32)
    result = tt.interpolate(array, scale_factor=0.7, convention="onnx")
    assert result.shape == onnx_resize(array, factors=[0.7]).shape == (6,)


def test_align_corners_is_that_transformation():
    row = np.float32([0, 3])
    result = tt.interpolate(row, 4, mode="linear", align_corners=True, convention="onnx")
    np.testing.assert_allclose(result, [0, 1, 2, 3], atol=1e-6)


def test_text_and_values_make_the_same_object():
    typed = tt.Onnx(mode="cubic", axes=[3, 2], exclude_outside=True, cubic_coeff_a=-0.5)
    text = ["mode=cubic", "axes=3,2", "exclude_outside=1", "cubic_coeff_a = -0.5"]
    assert len({typed, tt.Onnx.parse(text), tt.Onnx.parse(typed.spell())}) == 1
    assert pickle.loads(pickle.dumps(typed)) == typed


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        (["mode"], "sets no attribute"),
        (["roi=0,1"], "sets no attribute"),
        (["mode=bilinear"], "one of nearest, linear, cubic"),
        (["antialias=2"], "0 or 1"),
        (["cubic_coeff_a=nan"], "a finite number"),
        (["axes=H,W"], "whole numbers"),
        (["mode=linear", "mode=cubic"], "given twice"),
    ],
)
def test_bad_attributes(attributes, message):
    with pytest.raises(OptionError, match=message):
        tt.Onnx.parse(attributes)


def test_contradictions_are_refused():
    row = np.zeros(4, np.float32)
    with pytest.raises(OptionError, match="attribute mode is cubic"):
        tt.interpolate(row, 3, mode="linear", convention=tt.Onnx(mode="cubic"))
    asymmetric = tt.Onnx(coordinate_transformation_mode="asymmetric")
    with pytest.raises(OptionError, match="does not align corners"):
        tt.interpolate(row, 3, mode="linear", align_corners=True, convention=asymmetric)
    with pytest.raises(ShapeError, match="not 4"):
        tt.interpolate(np.zeros((2, 2, 2, 2)), (3, 3, 3, 3), convention="onnx")
