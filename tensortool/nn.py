"""Immutable module objects that take the constructor arguments of their `torch.nn` namesakes."""

from collections.abc import Callable, Sequence
from dataclasses import FrozenInstanceError, dataclass
from typing import Any, ClassVar, SupportsIndex, overload

from tensortool.api.arrays import HostArray, Kind
from tensortool.api.functions import (
    SplitSizes,
    adaptive_max_pool,
    interpolate,
    max_unpool,
    unflatten,
)
from tensortool.core.arguments import Sizes, is_sequence
from tensortool.core.spec import Array
from tensortool.errors import OptionError
from tensortool.ops.modes import Mode
from tensortool.ops.reshape import Unflatten as UnflattenOperator
from tensortool.ops.unpool import Window

__all__ = [
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "MaxUnpool1d",
    "MaxUnpool2d",
    "MaxUnpool3d",
    "Unflatten",
    "Upsample",
]


class _Module:
    forward: Callable[..., Any]

    def __post_init__(self) -> None:
        # A list that the caller goes on to change must not change the module.
        for name, value in vars(self).items():
            object.__setattr__(self, name, _frozen(value))

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(f"cannot assign to {name!r}: modules are immutable")

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return self.forward(*inputs, **options)


class _KeepsKind(_Module):
    """A module whose one result is the same kind of array as its input."""

    @overload
    def __call__(self, x: Kind, *others: Any, **options: Any) -> Kind: ...
    @overload
    def __call__(self, x: HostArray, *others: Any, **options: Any) -> Array: ...
    @overload
    def __call__(self, *inputs: Any, **options: Any) -> Any: ...
    def __call__(self, *inputs: Any, **options: Any) -> Any:
        return self.forward(*inputs, **options)


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if is_sequence(value) else value


def _for_each_axis(value: Any, count: int, what: str) -> tuple[Any, ...]:
    if not isinstance(value, tuple):
        return (value,) * count
    if len(value) != count:
        raise OptionError(f"{what} {value} does not fit a {count}-D module")
    return value


@dataclass(frozen=True)
class Upsample(_KeepsKind):
    """Resizes its input with `tensortool.interpolate`."""

    size: Sizes | None = None
    scale_factor: float | Sequence[float] | None = None
    mode: Mode = "nearest"
    align_corners: bool | None = None
    recompute_scale_factor: bool | None = None

    def forward(self, x: Any) -> Any:
        return interpolate(x, **vars(self))


@dataclass(frozen=True)
class Unflatten(_Module):
    """Splits one axis of its input with `tensortool.unflatten`."""

    dim: SupportsIndex | str
    unflattened_size: SplitSizes

    def __post_init__(self) -> None:
        super().__post_init__()
        UnflattenOperator.of(self.dim, self.unflattened_size).check()

    def forward(self, x: Any) -> Any:
        return unflatten(x, self.dim, self.unflattened_size)


@dataclass(frozen=True)
class _AdaptiveMaxPool(_Module):
    output_size: Sizes | None
    return_indices: bool = False
    _axes: ClassVar[int]

    def forward(self, x: Any) -> Any:
        return adaptive_max_pool(x, self._sizes(), self.return_indices)

    def forward_with_indices(self, x: Any) -> Any:
        """Return the values and their index map, whatever `return_indices` is."""
        return adaptive_max_pool(x, self._sizes(), return_indices=True)

    def _sizes(self) -> tuple[Any, ...]:
        return _for_each_axis(self.output_size, self._axes, "the output size")


@dataclass(frozen=True, init=False)
class _MaxUnpool(_KeepsKind):
    kernel_size: tuple[int, ...] | None
    stride: tuple[int, ...] | None
    padding: tuple[int, ...]
    _axes: ClassVar[int]

    def __init__(
        self,
        kernel_size: Window | None = None,
        stride: Window | None = None,
        padding: Window = 0,
    ) -> None:
        stride = kernel_size if stride is None else stride
        options = {"kernel_size": kernel_size, "stride": stride, "padding": padding}
        for name, value in options.items():
            each = None if value is None else _for_each_axis(_frozen(value), self._axes, name)
            object.__setattr__(self, name, each)

    def forward(self, x: Any, indices: Any, output_size: Sizes | None = None) -> Any:
        return max_unpool(x, indices, self.kernel_size, self.stride, self.padding, output_size)


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """Pools one axis with `tensortool.adaptive_max_pool`."""

    _axes = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """Pools two axes with `tensortool.adaptive_max_pool`."""

    _axes = 2


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """Pools three axes with `tensortool.adaptive_max_pool`."""

    _axes = 3


class MaxUnpool1d(_MaxUnpool):
    """Unpools one axis with `tensortool.max_unpool`."""

    _axes = 1


class MaxUnpool2d(_MaxUnpool):
    """Unpools two axes with `tensortool.max_unpool`."""

    _axes = 2


class MaxUnpool3d(_MaxUnpool):
    """Unpools three axes with `tensortool.max_unpool`."""

    _axes = 3
