"""Adaptive max pooling."""

import functools
from typing import Any, NamedTuple

from tensortool.core.axes import Axis, Names, choose_axes
from tensortool.core.boxes import Shape
from tensortool.core.spec import DType
from tensortool.errors import OptionTypeError
from tensortool.ops import arguments, arrays
from tensortool.ops.arguments import Axes, PerAxis, Sizes
from tensortool.ops.named import split_names, with_names
from tensortool.plan.passes import Plan, plan_pool


def adaptive_max_pool(
    x: Any,
    output_size: Sizes,
    return_indices: bool = False,
    *,
    axes: Axes | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> Any:
    """Keep the maximum of each window, as PyTorch's `adaptive_max_pool1d`, `2d` and `3d` do.

    Args:
        x: An array, a `Named` array, or anything that `numpy.asarray` takes.
        output_size: The number of windows on every axis, or on each; `None` as an entry keeps
            that axis.
        return_indices: Return `(values, indices)`. An index is int64, flat over the pooled
            axes, and points at a window's first maximum, or at its last NaN.
        axes: The axes to pool, by number or name. By default those named D, H, W or L,
            or else the last ones.
        device: "cpu", "cuda", or "auto" for where `x` lives.
        threads: The most CPU threads to use. The result does not depend on it.
    """
    array, names = split_names(x)
    pool = Pool.of(output_size, return_indices)
    plan = _plan(pool, array.shape, arrays.dtype_of(array), arguments.axis_list(axes), names)
    results = [with_names(result, names) for result in arrays.apply(plan, array, device, threads)]
    return tuple(results) if return_indices else results[0]


class Pool(NamedTuple):
    """The options of a pool, apart from any input. `of` makes one and `check` vets it."""

    output_size: PerAxis[int | None]
    return_indices: bool

    @classmethod
    def of(cls, output_size: Sizes, return_indices: bool = False) -> "Pool":
        size = arguments.per_axis(output_size, arguments.optional_integer, "an output size")
        return cls(size, bool(return_indices))

    @property
    def axis_count(self) -> int | None:
        return arguments.entry_count(self.output_size)

    def check(self) -> None:
        if self.output_size is None:
            raise OptionTypeError("an output size is needed", hint="write (None,) to keep an axis")
        arguments.check_at_least(self.output_size, 0, "an output size")

    def choose_axes(
        self, rank: int, axes: tuple[Axis, ...] | None, names: Names | None
    ) -> tuple[int, ...]:
        return choose_axes(rank, axes, names, self.axis_count, count_at_rank_3=2)

    def plan(self, shape: Shape, dtype: DType, axes: tuple[int, ...]) -> Plan:
        arguments.check_not_empty(shape, axes)
        sizes = {
            axis: shape[axis] if size is None else size
            for axis, size in zip(axes, arguments.entries(self.output_size, len(axes)), strict=True)
        }
        plan = plan_pool(shape, arguments.numeric(dtype), sizes, self.return_indices)
        arguments.check_addressable(plan.out_shape)
        return plan


@functools.lru_cache(maxsize=4096)
def _plan(
    pool: Pool, shape: Shape, dtype: DType, axes: tuple[Axis, ...] | None, names: Names | None
) -> Plan:
    pool.check()
    return pool.plan(tuple(shape), dtype, pool.choose_axes(len(shape), axes, names))
