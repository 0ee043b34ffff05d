"""Running a plan from its sources to its destinations, whatever their size."""

import math
from collections.abc import Callable, Sequence

from tensortool.core.boxes import Shape
from tensortool.core.resources import check_memory
from tensortool.core.spec import INDEX_DTYPE, Array
from tensortool.formats.arrays.npy import NpySource
from tensortool.formats.source import Source
from tensortool.jobs.bands.settings import Conversion, Settings
from tensortool.jobs.bands.sinks import Destination, Sink
from tensortool.jobs.bands.work import Work
from tensortool.plan.passes import Arithmetic, Plan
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
    """Resize or pool. With `keep`, the results are also held whole and returned."""
    work = Work(plan, plan.out_dtypes, conversion)
    sinks = [Sink(values, plan.out_shape, work.written_dtypes[0], False, held=keep)]
    if plan.index_origin is not None:
        follows_values = bool(values and indices and values.output.path == indices.output.path)
        sinks.append(Sink(indices, plan.out_shape, INDEX_DTYPE, True, keep or follows_values))
    return _run(work, [source], sinks, settings)


def run_unpool(
    plan: UnpoolPlan,
    values: Source,
    indices: Source,
    to: Destination,
    settings: Settings,
    conversion: Conversion,
) -> None:
    work = Work(plan, (values.dtype,), Conversion(conversion.dtype))
    sink = Sink(to, plan.out_shape, work.written_dtypes[0], False, held=False)
    _run(work, [values, indices], [sink], settings)


def run_reshape(
    shape: Shape, source: Source, to: Destination, settings: Settings, conversion: Conversion
) -> None:
    dtype = source.dtype
    copy = Plan(Arithmetic.PICK, source.shape, (), dtype, dtype, dtype)
    work = Work(copy, (dtype,), Conversion(conversion.dtype))
    _run(work, [source], [Sink(to, shape, work.written_dtypes[0], False, held=False)], settings)


def hold(source: Source, settings: Settings) -> Source:
    """Return a source that can still be read once its stream has moved on to the next array."""
    if isinstance(source, NpySource) and source.seekable:
        return source
    reason = "holding the values until their index map arrives"
    check_memory(reason, source.nbytes, settings.max_memory)
    array = source.read()
    return Source(source.shape, source.dtype, source.metadata, lambda: array, source.nbytes)


def memory_needed(
    plan: Plan | UnpoolPlan, source: Source, streams_output: bool, settings: Settings
) -> int:
    """Estimate the bytes that a job holds at once."""
    if isinstance(plan, Plan):
        in_bytes, out_bytes = plan.in_bytes, plan.out_bytes
    else:
        in_bytes = source.nbytes + math.prod(plan.in_shape) * INDEX_DTYPE.itemsize
        out_bytes = math.prod(plan.out_shape) * source.dtype.itemsize
    held = (0 if isinstance(source, NpySource) else in_bytes) + (0 if streams_output else out_bytes)
    return min(in_bytes + out_bytes, held + settings.flight_bytes)


def _run(
    work: Work, sources: Sequence[Source], sinks: list[Sink], settings: Settings
) -> tuple[Array, ...]:
    is_large = work.total_bytes(sources) > settings.band_bytes
    if is_large and work.can_be_cut and (isinstance(sources[0], NpySource) or sinks[0].streams):
        return _run_in_bands(work, sources, sinks, settings)
    for sink in sinks:
        sink.check_holding(settings.max_memory)
    results = work.compute_whole(sources, settings)
    for sink, result in zip(sinks, results, strict=True):
        sink.write_whole(result)
    return results


def _run_in_bands(
    work: Work, sources: Sequence[Source], sinks: list[Sink], settings: Settings
) -> tuple[Array, ...]:
    advance = _meter(work.total_bytes(sources), settings.progress)
    if settings.cluster is not None:
        from tensortool.batch.cluster.bands import run_on_cluster

        if run_on_cluster(settings.cluster, work, sources, sinks, settings, advance):
            return ()
    for sink in sinks:
        if not sink.streams:
            sink.check_holding(settings.max_memory)
    stage = work.stage(sources, settings, advance)
    # The values may go to a pipe, which must get nothing if the index map is refused.
    for sink in reversed(sinks):
        sink.open()

    def put(results: tuple[Array, ...]) -> None:
        for sink, band in zip(sinks, results, strict=True):
            sink.write(band)

    stage.emit(tuple(slice(0, length) for length in work.plan.out_shape), put)
    return tuple(held for sink in sinks if (held := sink.finish()) is not None)


def _meter(total: int, progress: Callable[[int, int], None] | None) -> Callable[[float], None]:
    done = 0.0

    def advance(share: float) -> None:
        nonlocal done
        done += share
        if progress is not None:
            progress(min(round(done * total), total), total)

    return advance
