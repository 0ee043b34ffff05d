"""Giving PyTorch tensors to our functions, and getting tensors back, without importing PyTorch."""

import sys
from collections.abc import Callable
from typing import Any

from tensortool.errors import DTypeError


def is_tensor(x: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(x, torch.Tensor)


def is_recorded(x: Any) -> bool:
    """Tell whether PyTorch follows what is done to `x`, and would take a result for a constant."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(x, (torch.Tensor, torch.fx.Proxy)):
        return False
    return bool(
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or isinstance(x, torch.fx.Proxy)
        or (x.requires_grad and torch.is_grad_enabled())
        # PyTorch has no public way to ask about torch.func's transforms, or make_fx's modes.
        or torch._C._functorch.is_functorch_wrapped_tensor(x)
        or torch._C._len_torch_dispatch_stack()
        or torch.autograd.forward_ad.unpack_dual(x).tangent is not None
    )


def check_not_recorded(x: Any) -> None:
    if is_recorded(x):
        raise DTypeError(
            "PyTorch is tracing or differentiating this tensor, and cannot follow it through here",
            hint="use tensortool.functional, which hands such calls to PyTorch",
        )


def needs_pytorch(x: Any) -> bool:
    """Tell whether `x` is more than a plain tensor whose values we can read."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(x, (torch.Tensor, torch.fx.Proxy)):
        return False
    return bool(
        is_recorded(x)
        or type(x) not in (torch.Tensor, torch.nn.Parameter)
        or not (x.is_cpu or x.is_cuda)
        or x.layout != torch.strided
        or x.is_nested
        or x.is_quantized
        or torch.overrides.has_torch_function_unary(x)
    )


def call_on_tensors(function: Callable[..., Any], count: int, *inputs: Any) -> Any:
    """Call a function that transforms its inputs' last `count` axes, which it takes as `axes`."""
    if not is_tensor(inputs[0]):
        return function(*inputs, axes=range(-count, 0))
    torch = sys.modules["torch"]
    dtype, device = inputs[0].dtype, inputs[0].device
    tensors = [torch.as_tensor(each).detach() for each in inputs]
    if dtype == torch.bfloat16:
        tensors[0] = tensors[0].float()
    # As in PyTorch, channels that are stored last stay so. That also spares a copy.
    is_channels_last = (
        tensors[0].ndim == count + 2 > 3
        and not tensors[0].is_contiguous()
        and tensors[0].movedim(1, -1).is_contiguous()
        and all(each.shape == tensors[0].shape for each in tensors)
    )
    if is_channels_last:
        tensors = [each.movedim(1, -1) for each in tensors]
    results = function(*tensors, axes=range(-count - is_channels_last, -is_channels_last))

    def as_tensor(result: Any) -> Any:
        tensor = torch.as_tensor(result, device=device)
        return tensor.movedim(-1, 1) if is_channels_last else tensor

    if isinstance(results, tuple):
        return as_tensor(results[0]).to(dtype), as_tensor(results[1])
    return as_tensor(results).to(dtype)
