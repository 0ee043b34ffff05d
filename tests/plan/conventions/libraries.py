"""The real libraries behind one kind of call, and random cases to try them on."""

import itertools
from typing import get_args

import cv2
import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator
from PIL import Image

from tensortool.plan.conventions.onnx import Rounding

PILLOW_FILTERS = {
    "nearest": Image.Resampling.NEAREST,
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
    "area": Image.Resampling.BOX,
}
OPENCV_FILTERS = {
    "nearest": cv2.INTER_NEAREST,
    "nearest-exact": cv2.INTER_NEAREST_EXACT,
    "bilinear": cv2.INTER_LINEAR,
    "bicubic": cv2.INTER_CUBIC,
    "area": cv2.INTER_AREA,
}


def pillow_resize(image, size, mode):
    return np.asarray(Image.fromarray(image).resize(size[::-1], PILLOW_FILTERS[mode]))


def pillow_11_resize(image, size, mode):
    """Pillow 11.3 has the passes of 13, and always runs the one along the width first."""
    return pillow_resize(pillow_resize(image, (len(image), size[1]), mode), size, mode)


def opencv_resize(image, size, mode, factors=(0, 0)):
    result = cv2.resize(
        image, size and size[::-1], fy=factors[0], fx=factors[1], interpolation=OPENCV_FILTERS[mode]
    )
    return result.reshape(result.shape[:2] + image.shape[2:])


def onnx_resize(array, size=None, factors=None, **attributes):
    inputs = {"scales": np.float32(factors)} if factors else {"sizes": np.int64(size)}
    names = ["X", "", "scales"] if factors else ["X", "", "", "sizes"]
    node = onnx.helper.make_node("Resize", names, ["Y"], **attributes)
    return ReferenceEvaluator(node).run(None, {"X": array, **inputs})[0]


def onnxruntime_resize(array, size=None, factors=None, **attributes):
    target = onnx.numpy_helper.from_array(np.float32(factors) if factors else np.int64(size), "T")
    names = ["X", "", "T"] if factors else ["X", "", "", "T"]
    node = onnx.helper.make_node("Resize", names, ["Y"], **attributes)
    kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    x, y = ([onnx.helper.make_tensor_value_info(name, kind, None)] for name in "XY")
    graph = onnx.helper.make_graph([node], "resize", x, y, [target])
    opsets = [onnx.helper.make_opsetid("", 19)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {"X": array})[0]


def noise(rng, shape, dtype):
    """Values over the whole range of an integer type, or from 0 to 1."""
    if np.dtype(dtype).kind == "f":
        return rng.random(shape).astype(dtype)
    return rng.integers(np.iinfo(dtype).max, size=shape, dtype=dtype, endpoint=True)


def size_pairs(rng, count):
    """Yield shapes and sizes: tiny, ordinary, long, in whole ratios, and with an axis unchanged."""
    for case in range(count):
        shape, size = rng.integers(1, 6 if case % 7 == 0 else 70, (2, 2))
        axis = case % 2
        if case % 5 == 1:
            shape, size = shape % 8 + 1, size % 8 + 1
            shape[axis], size[axis] = rng.integers(1, 3000, 2)
        elif case % 5 == 2:
            shape = size * rng.integers(1, 4, 2)
        elif case % 5 == 3:
            size[axis] = shape[axis]
        yield tuple(shape.tolist()), tuple(size.tolist())


def assert_within(actual, expected, tolerance, case):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), case
    assert np.abs(actual.astype(np.float64) - expected).max() <= tolerance, case


ONNX_FILTERS = [
    {"mode": "nearest", "nearest_mode": rounding} for rounding in get_args(Rounding)
] + [
    {"mode": mode, "antialias": antialias, "exclude_outside": exclude, "cubic_coeff_a": a}
    for (mode, a), antialias, exclude in itertools.product(
        [("linear", -0.75), ("cubic", -0.75), ("cubic", -0.5)], (0, 1), (0, 1)
    )
]
