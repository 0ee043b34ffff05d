"""`prepare` on the GPU."""

import numpy as np
import pytest

import tensortool as tt
from tensortool.backends.cuda.views import View, dense_strides
from tensortool.errors import DTypeError
from tests.backends.cuda.arrays import GpuArray, assert_same_bits
from tests.support.cases import noise

RGBA = noise((9, 13, 4), "uint8")
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


def test_both_devices_give_the_same_bits():
    options = {"short_side": 6, "crop": 5, "pad": 7, "std": 0.3}
    assert_same_bits(tt.prepare(RGBA, device="cuda", **options), tt.prepare(RGBA, **options))


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (RGBA, {"short_side": 6, "crop": 5, **IMAGENET}),
        (RGBA, {"size": (5, 6), "color": "bgr", "pad": (7, 9), "fill": (1, 2, 3), "mean": 0.5}),
        (RGBA, {"size": (5, 6), "resize_in_float": True, "dtype": "f2", "output_layout": "NHWC"}),
        (RGBA, {"crop": 4, "dtype": "u1", "output_layout": "NCHW"}),
        (RGBA[..., 0], {"crop": (3, 5), **IMAGENET}),
        (RGBA[..., 0], {"color": "gray", "output_layout": "HW"}),
        (noise((2, 3, 5, 6), "u1"), {"pad": 7, "fill": 9, **IMAGENET}),
        (RGBA, {"pad_to_multiple": 8, "pad_at": "top-left", "fill": "mean", **IMAGENET}),
        (RGBA, {"fit": (7, 8), "size_rule": "donut", "crop": (6, 11), "fill": 3}),
        (RGBA[..., 0] > 99, {"labels": True, "pad": 14, "fill": 1}),
        (noise((5, 6), "u1"), {"labels": True}),
    ],
)
def test_a_picture_on_the_gpu_stays_there(x, options):
    picture = GpuArray(x)
    result = tt.prepare(picture, **options)
    view = View.of(result)
    assert not view.overlaps(View.of(picture))
    assert_same_bits(result, tt.prepare(x, **options))
    assert view.strides == dense_strides(view.shape)


def test_pictures_on_the_gpu_make_a_batch_there():
    pictures, options = [RGBA, noise((7, 6, 3), "u1")], {"crop": 5, **IMAGENET}
    batch = tt.prepare([GpuArray(each) for each in pictures], **options)
    assert not isinstance(batch, np.ndarray)
    assert_same_bits(batch, tt.prepare(pictures, **options))


def test_a_batch_may_not_mix_the_host_and_the_gpu():
    with pytest.raises(DTypeError, match="all on a GPU"):
        tt.prepare([RGBA, GpuArray(RGBA)], crop=5, **IMAGENET)


def test_mixing_colours_needs_the_host():
    with pytest.raises(DTypeError, match="copy the array to the host"):
        tt.prepare(GpuArray(RGBA), color="gray")
