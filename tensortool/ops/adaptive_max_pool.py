"""Adaptive max pooling."""

from typing import Any, Literal, NamedTuple, Self, Unpack, overload

from tensortool.core.axes import Axis, Names, choose_axes
from tensortool.core.boxes import Shape
from tensortool.core.pipeline import Step
from tensortool.core.resources import Device, Note
from tensortool.core.spec import Array, ArraySpec, DType, DTypeLike
from tensortool.errors import OptionTypeError
from tensortool.ops import arguments
from tensortool.ops.arguments import Axes, PerAxis, Sizes
from tensortool.ops.arrays import Keywords
from tensortool.ops.axis_options import AxisOptions
from tensortool.ops.named import HostArray, Kind, apply
from tensortool.ops.nodata import NoData, nodata_of
from tensortool.ops.pitfalls import warn_of_channels_last, warn_of_palette
from tensortool.ops.pointwise import conversion
from tensortool.plan.passes import Plan, plan_pool


class _Keywords(Keywords, total=False):
    nodata: NoData | None


@overload
def adaptive_max_pool(
    x: Kind,
    output_size: Sizes,
    return_indices: Literal[False] = False,
    **keywords: Unpack[_Keywords],
) -> Kind: ...
@overload
def adaptive_max_pool(
    x: HostArray,
    output_size: Sizes,
    return_indices: Literal[False] = False,
    **keywords: Unpack[_Keywords],
) -> Array: ...
@overload
def adaptive_max_pool(
    x: Kind, output_size: Sizes, return_indices: Literal[True], **keywords: Unpack[_Keywords]
) -> tuple[Kind, Kind]: ...
@overload
def adaptive_max_pool(
    x: HostArray, output_size: Sizes, return_indices: Literal[True], **keywords: Unpack[_Keywords]
) -> tuple[Array, Array]: ...
@overload
def adaptive_max_pool(
    x: object, output_size: Sizes, return_indices: bool = False, **keywords: Unpack[_Keywords]
) -> Any: ...
def adaptive_max_pool(
    x: Any,
    output_size: Sizes,
    return_indices: bool = False,
    *,
    axes: Axes | None = None,
    device: Device = "auto",
    threads: int | None = None,
    dtype: DTypeLike | None = None,
    nodata: NoData | None = None,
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
        dtype: The type to give the values.
        nodata: The value that marks holes, which never win. A masked array's mask does too.
    """
    pool = Pool.of(output_size, return_indices, axes, dtype)
    if axes is None and pool.axis_count in (None, 2):
        warn_of_channels_last(x)
    warn_of_palette(x)
    results = apply(pool, x, pool.dtype, device, threads, nodata=nodata)
    return tuple(results) if return_indices else results[0]


class Pool(NamedTuple):
    """The `Operator` of `adaptive_max_pool`, whose options `of` takes."""

    output_size: PerAxis[int | None]
    return_indices: bool
    axes: tuple[Axis, ...] | None
    # The type that the result will be given, whose precision the work must have.
    dtype: DType | None

    @classmethod
    def of(
        cls,
        output_size: Sizes,
        return_indices: bool = False,
        axes: Axes | None = None,
        dtype: Any = None,
    ) -> "Pool":
        return cls(
            arguments.per_axis(output_size, arguments.optional_integer, "an output size"),
            bool(return_indices),
            arguments.axis_list(axes),
            arguments.optional_dtype(dtype),
        )

    @property
    def axis_count(self) -> int | None:
        return arguments.entry_count(self.output_size)

    @property
    def keeps_labels(self) -> bool:
        return False

    def check(self) -> None:
        if self.output_size is None:
            raise OptionTypeError("an output size is needed", hint="write (None,) to keep an axis")
        arguments.check_at_least(self.output_size, 0, "an output size")

    def choose_axes(
        self, rank: int, axes: tuple[Axis, ...] | None, names: Names | None
    ) -> tuple[int, ...]:
        return choose_axes(rank, axes, names, self.axis_count, count_at_rank_3=2)

    def steps(self, spec: ArraySpec) -> tuple[Step, ...]:
        axes = self.choose_axes(len(spec.shape), self.axes, spec.names)
        work = arguments.holding_both(spec.dtype, self.dtype)
        plan, nodata = self.plan(spec.shape, work, axes), nodata_of(spec)
        pooling: tuple[Step, ...] = (plan,)
        if _stretches_rows_that_shrink(plan):
            from tensortool.ops.repeated_windows import with_repeated_windows

            pooling = with_repeated_windows(plan)
        if nodata is None:
            return *conversion(spec.dtype, work), *pooling
        from tensortool.ops.holes import LowerHoles

        pooling = LowerHoles(nodata), *pooling, LowerHoles(nodata, undoes=True)
        return *conversion(spec.dtype, work, nodata), *pooling

    def for_file(
        self, spec: ArraySpec, options: AxisOptions, size_from: ArraySpec | None, note: Note
    ) -> tuple[Self, Names | None]:
        axes, names = options.choose(self, spec.shape, spec.names, note)
        return self._replace(axes=axes), names

    def plan(self, shape: Shape, dtype: DType, axes: tuple[int, ...]) -> Plan:
        arguments.check_not_empty(shape, axes)
        sizes = {
            axis: shape[axis] if size is None else size
            for axis, size in zip(axes, arguments.entries(self.output_size, len(axes)), strict=True)
        }
        plan = plan_pool(shape, arguments.numeric(dtype), sizes, self.return_indices)
        arguments.check_addressable(plan.out_shape)
        return plan


def _stretches_rows_that_shrink(plan: Plan) -> bool:
    growth = [each.sampler.out_length / each.sampler.in_length for each in plan.passes]
    return len(growth) > 1 and growth[0] > 4 and 0 < min(growth) < 1
