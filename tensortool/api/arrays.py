"""The kinds of array that the Python functions take, and `Named`, which names an array's axes.

PyTorch, Dask and Pillow are never imported here: a caller who has their arrays has done so.
"""

import functools
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

from tensortool.backends import devices
from tensortool.backends.devices import dtype_of
from tensortool.core.axes import Names, check_names
from tensortool.core.spec import Array, ArraySpec
from tensortool.errors import DTypeError, OptionTypeError, ShapeError


@dataclass(frozen=True, eq=False, init=False)
class Named:
    """An array whose axes have names; `None` leaves an axis unnamed.

    >>> Named(np.zeros((480, 640, 3)), ("H", "W", "C")).names
    ('H', 'W', 'C')
    """

    array: Any
    names: Names

    def __init__(self, array: Any, names: Iterable[str | None]) -> None:
        if not isinstance(names, Iterable):
            raise OptionTypeError(f"the names are one for each axis, not {names!r}")
        object.__setattr__(self, "array", array if _is_masked(array) else as_array(array))
        object.__setattr__(self, "names", tuple(names))
        check_names(self.names)
        if len(self.names) != len(self.shape):
            raise ShapeError(f"the names {self.names} do not fit an array of shape {self.shape}")

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    @property
    def spacing(self) -> tuple[float | None, ...] | None:
        """The distance between samples along each axis, if the array's file gave any."""
        return self._spec.spacing

    @property
    def origin(self) -> tuple[float | None, ...] | None:
        """Where the centre of the first sample lies, for each axis that has a spacing."""
        return self._spec.origin

    @property
    def unit(self) -> tuple[str | None, ...] | None:
        """Of each spacing and origin, such as "mm"."""
        return self._spec.unit

    @functools.cached_property
    def _spec(self) -> ArraySpec:
        """All that is known of the array. `wrap` sets it, so that a file's tags reach `save`."""
        return ArraySpec(self.shape, dtype_of(self.array), self.names)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.array, dtype, copy=copy)


class DaskArray(Protocol):
    """Stands for a Dask array in annotations, without importing Dask."""

    @property
    def numblocks(self) -> Any: ...

    def __dask_keys__(self) -> Any: ...


# For the overloads: a `Named` or Dask array gives its own kind, and what is plainly on the host
# gives a NumPy array. Anything else, such as a tensor, may be on a GPU and stay there.
Kind = TypeVar("Kind", bound=Named | DaskArray)
HostArray: TypeAlias = Array | Sequence[Any]


def as_array(x: Any) -> Any:
    """Leave Dask and GPU arrays where they are, and make a NumPy array of anything else."""
    if type(x) is np.ndarray:
        return x
    check_not_recorded(x)
    if devices.is_on_gpu(x):
        return devices.as_gpu_array(x)
    if not is_lazy(x):
        try:
            return np.asarray(x)
        except (ValueError, TypeError, RuntimeError) as error:
            message = f"a {type(x).__name__} cannot be read as an array: {error}"
            raise DTypeError(message) from error
    if any(math.isnan(length) for length in x.shape):
        raise ShapeError(
            f"the Dask array's shape, {x.shape}, is not known",
            hint="call its compute_chunk_sizes() first",
        )
    return x


def is_lazy(x: Any) -> bool:
    """Tell whether `x` is a Dask array, without importing Dask."""
    if type(x) is np.ndarray or "dask.array" not in sys.modules:
        return False
    return any(kind.__module__.startswith("dask.array") for kind in type(x).__mro__)


def is_pillow_image(x: object) -> bool:
    """Tell whether `x` is a Pillow image, without importing Pillow."""
    pillow = sys.modules.get("PIL.Image")
    return pillow is not None and isinstance(x, pillow.Image)


def unwrap(x: Any) -> tuple[Any, ArraySpec]:
    """Return the array in `x`, and its spec, whose type is in native byte order."""
    if type(x) is np.ndarray and x.dtype.isnative:
        return x, ArraySpec(x.shape, x.dtype)
    array = as_array(x.array if isinstance(x, Named) else x)
    shape, dtype = tuple(array.shape), dtype_of(array)
    dtype = dtype if dtype.isnative else dtype.newbyteorder("=")
    if isinstance(x, Named):
        return array, x._spec._replace(shape=shape, dtype=dtype)
    return array, ArraySpec(shape, dtype)


def masked_array_in(x: Any) -> Any:
    """Return `x`, or the array of a `Named`, if it is masked. `unwrap` drops the mask."""
    array = x.array if isinstance(x, Named) else x
    return array if _is_masked(array) else None


def computed(x: Any) -> Any:
    """Return a Dask array's values, with any mask that they have, and anything else as it is."""
    return x.compute() if is_lazy(x) else x


def _is_masked(x: Any) -> bool:
    """Tell whether `x` is a masked array, or a Dask array of them. `numpy.ma` is slow to import."""
    if type(x) is np.ndarray or "numpy.ma" not in sys.modules:
        return False
    return isinstance(getattr(x, "_meta", x), np.ma.MaskedArray)


def wrap(array: Any, spec: ArraySpec) -> Any:
    """Return a result as `Named`, if its spec names axes."""
    if spec.names is None:
        return array
    named = Named(array, spec.names)
    object.__setattr__(named, "_spec", spec)
    return named


def is_tensor(x: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(x, torch.Tensor)


def is_recorded(x: Any) -> bool:
    """Tell whether PyTorch is tracing or differentiating `x`, and must see every operation."""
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
    """Call a function with its inputs' last `count` axes as `axes`. Tensors give tensors."""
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
