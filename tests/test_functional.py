"""`tensortool.functional` beside `torch.nn.functional`."""

import inspect
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch
import torch.nn.functional as theirs
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import tensortool as tt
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


class Ours(torch.nn.Module):
    def forward(self, x):
        values, _ = F.adaptive_max_pool2d(x * 2, [4, 4], return_indices=True)
        return F.relu(F.interpolate(input=values, scale_factor=2.0, mode="bilinear"))


def reference(x):
    return theirs.interpolate(
        theirs.adaptive_max_pool2d(x * 2, 4), scale_factor=2.0, mode="bilinear"
    )


RECORDERS = {
    "trace": torch.jit.trace,
    "script": lambda model, _: torch.jit.script(model),
    "compile": lambda model, _: torch.compile(model, backend="eager", fullgraph=True),
    "export": lambda model, x: torch.export.export(model, (x,)).module(),
    "make_fx": lambda model, x: make_fx(model)(x),
    "symbolic_trace": lambda model, _: torch.fx.symbolic_trace(model),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("record", RECORDERS.values(), ids=RECORDERS)
def test_a_recorded_model_is_right_for_another_input(record):
    example, other = noise(2, 1, 3, 8, 8)
    torch.testing.assert_close(record(Ours(), example)(other), reference(other))


@pytest.mark.filterwarnings("ignore")
def test_gradients_and_maps_are_pytorchs():
    def backward(model, x):
        return torch.autograd.grad(model(x.requires_grad_()).square().sum(), x)

    def forward(model, x):
        with forward_ad.dual_level():
            return tuple(forward_ad.unpack_dual(model(forward_ad.make_dual(x, x + 1))))

    def mapped(model, x):
        return torch.vmap(model)(x[:, None])

    for run in backward, forward, mapped:
        torch.testing.assert_close(*(run(each, noise(2, 3, 8, 8)) for each in (Ours(), reference)))


def test_a_tensor_that_is_more_than_its_values_stays_so():
    class Tagged(torch.Tensor):
        pass

    assert F.interpolate(torch.empty(1, 1, 2, 2, device="meta"), 4).is_meta
    values, indices = F.adaptive_max_pool2d(noise(1, 4, 4).requires_grad_(), 2, True)
    assert F.max_unpool2d(values, indices, 2).requires_grad
    assert type(F.interpolate(noise(1, 1, 2, 2).as_subclass(Tagged), 4)) is Tagged
    assert tt.interpolate(noise(2, 2).as_subclass(Tagged), 4).shape == (4, 4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("recorder", ["trace", "export", "make_fx", "symbolic_trace"])
@pytest.mark.parametrize(
    "function",
    [tt.nn.Upsample(4), tt.nn.AdaptiveMaxPool2d(2), tt.flatten, tt.prepare],
    ids=["upsample", "pool", "flatten", "prepare"],
)
def test_the_other_functions_refuse_to_become_a_constant(function, recorder):
    class Model(torch.nn.Module):
        def forward(self, x):
            return torch.as_tensor(function(x * 2))

    with pytest.raises(TensorToolError, match="tracing"):
        RECORDERS[recorder](Model(), noise(1, 3, 8, 8))


def test_arrays_need_no_pytorch():
    assert type(F.interpolate(np.ones((1, 20, 20, 3), np.float32), 4)) is np.ndarray
    script = (
        "import sys, numpy, tensortool.functional as F;"
        "F.interpolate(numpy.ones((1, 1, 2), 'f'), 4);"
        "assert 'torch' not in sys.modules and not hasattr(F, 'relu')"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
