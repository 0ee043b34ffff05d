"""Run a plan from a source to its destinations."""

import math

from tensortool.formats.source import Array, Source
from tensortool.formats.writing import write_array, write_index_map
from tensortool.jobs.bands.settings import Conversion, Settings
from tensortool.jobs.bands.sinks import Destination
from tensortool.ops import arrays
from tensortool.plan.passes import Plan, Shape
from tensortool.plan.unpool import UnpoolPlan


def run_plan(
    plan: Plan,
    source: Source,
    values: Destination | None,
    indices: Destination | None,
    settings: Settings,
    conversion: Conversion,
    keep: bool = False,
) -> tuple[Array, ...]:
    array = conversion.before(source.read(), plan.in_dtype)
    result, *index_map = arrays.apply(plan, array, settings.device, settings.threads)
    result = conversion.after(result)
    if values:
        write_array(values.output, result, *values[1:])
    if indices:
        write_index_map(indices.output, index_map[0], *indices[1:])
    return (result, *index_map)


def run_unpool(
    plan: UnpoolPlan,
    values: Source,
    indices: Source,
    to: Destination,
    settings: Settings,
    conversion: Conversion,
) -> None:
    result = arrays.unpool(plan, values.read(), indices.read(), settings.device, settings.threads)
    write_array(to.output, conversion.after(result), *to[1:])


def run_reshape(
    shape: Shape, source: Source, to: Destination, settings: Settings, conversion: Conversion
) -> None:
    write_array(to.output, conversion.after(source.read().reshape(shape)), *to[1:])


def hold(source: Source) -> Source:
    array = source.read()
    return Source(source.shape, source.dtype, source.metadata, lambda: array, source.nbytes)


def memory_needed(plan: Plan | UnpoolPlan, source: Source, streams_output: bool) -> int:
    return source.nbytes + math.prod(plan.out_shape) * source.dtype.itemsize
