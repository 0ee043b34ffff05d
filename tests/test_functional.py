"""`tensortool.functional` beside `torch.nn.functional`."""

import inspect
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch
import torch.nn.functional as theirs

import tensortool.functional as F
from tensortool import TensorToolError


def noise(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("name", F.__all__)
def test_parameters_are_pytorchs(name):
    # PyTorch's pools hide their parameters behind a dispatcher.
    original = getattr(theirs, f"{name}_with_indices", getattr(theirs, name))
    ours, expected = (
        [(each.name, each.default) for each in inspect.signature(function).parameters.values()]
        for function in (getattr(F, name), original)
    )
    assert ours == expected


@pytest.mark.parametrize("rank", [2, 3, 4, 5])
@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize(
    "mode", ["nearest", "area", "linear", "bilinear", "bicubic", "trilinear", "lanczos", "cubic"]
)
def test_interpolate_takes_and_refuses_what_pytorch_does(mode, antialias, rank):
    x, options = noise(*(2, 3, 5, 6, 4)[:rank]), {"size": 7, "mode": mode, "antialias": antialias}
    try:
        expected = theirs.interpolate(x, **options)
    except (ValueError, RuntimeError):
        with pytest.raises(TensorToolError):
            F.interpolate(x, **options)
    else:
        torch.testing.assert_close(F.interpolate(input=x, **options), expected)


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_pools_and_unpools(count, batch):
    x, pool, unpool = (
        noise(*batch, 3, *[9] * count),
        f"adaptive_max_pool{count}d",
        f"max_unpool{count}d",
    )
    pooled = getattr(F, pool)(x, 4, return_indices=True)
    torch.testing.assert_close(pooled, getattr(theirs, pool)(x, 4, return_indices=True))
    size = x.shape if batch else x.shape[1:]
    ours, expected = (getattr(each, unpool)(*pooled, 2, output_size=size) for each in (F, theirs))
    assert torch.equal(ours, expected)
    with pytest.raises(ValueError, match="rank"):
        getattr(F, pool)(x[None, None], 4)


def test_bfloat16_is_computed_in_float32_and_rounded_back():
    x = noise(1, 2, 5, 6).bfloat16()
    expected = F.interpolate(x.float(), 9, mode="bicubic").bfloat16()
    torch.testing.assert_close(F.interpolate(x, 9, mode="bicubic"), expected, rtol=0, atol=0)
    values, indices = F.adaptive_max_pool2d(x, 2, True)
    assert (values.dtype, indices.dtype) == (torch.bfloat16, torch.int64)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_tensor_is_not_copied_and_keeps_its_memory_format(layout):
    x = noise(1, 8, 256, 256).contiguous(memory_format=layout)
    result = F.interpolate(x, 16, mode="bilinear")
    tracemalloc.start()
    F.interpolate(x, 16, mode="bilinear")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (peak < x.nbytes // 8, result.is_contiguous(memory_format=layout)) == (True, True)
    torch.testing.assert_close(result, theirs.interpolate(x, 16, mode="bilinear"))
    torch.testing.assert_close(*(each.adaptive_max_pool2d(x, 5, True) for each in (F, theirs)))


def test_inference_code_needs_only_its_import_changed_and_training_fails_loudly():
    convolution, x = torch.nn.Conv2d(2, 2, 1), noise(1, 2, 4, 4)
    ours, expected = (
        each.relu(each.interpolate(each.adaptive_max_pool2d(convolution(x), 3, True)[0], 8))
        for each in (F, theirs)
    )
    assert torch.equal(ours, expected)
    with pytest.raises(TensorToolError, match="no gradients"):
        ours.sum().backward()


def test_arrays_need_no_pytorch():
    assert type(F.interpolate(np.ones((1, 20, 20, 3), np.float32), 4)) is np.ndarray
    script = (
        "import sys, numpy, tensortool.functional as F;"
        "F.interpolate(numpy.ones((1, 1, 2), 'f'), 4);"
        "assert 'torch' not in sys.modules and not hasattr(F, 'relu')"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
