"""Giving PyTorch tensors to our functions, and getting tensors back, without importing PyTorch."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from tensortool.errors import DTypeError, TensorToolError


def call_on_tensors(function: Callable[..., Any], count: int, *inputs: Any) -> Any:
    """Call a function that transforms its inputs' last `count` axes, which it takes as `axes`."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(inputs[0], torch.Tensor):
        return function(*inputs, axes=range(-count, 0))
    call = functools.partial(_call, torch, function, count)
    if inputs[0].requires_grad and torch.is_grad_enabled():
        return _without_gradient(torch).apply(call, *inputs)
    return call(*inputs)


def _call(torch: Any, function: Callable[..., Any], count: int, *inputs: Any) -> Any:
    dtype, device = inputs[0].dtype, inputs[0].device
    if device.type not in ("cpu", "cuda"):
        raise DTypeError(f"a tensor on {device} cannot be read", hint="move it to the CPU")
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


@functools.cache
def _without_gradient(torch: Any) -> Any:
    """Return an autograd function that fails in `backward`, so that only training is refused."""

    class WithoutGradient(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(context: Any, call: Callable[..., Any], *inputs: Any) -> Any:
            return call(*inputs)

        @staticmethod
        def backward(context: Any, *gradients: Any) -> Any:
            raise TensorToolError(
                "tensortool.functional has no gradients", hint="train with torch.nn.functional"
            )

    return WithoutGradient
