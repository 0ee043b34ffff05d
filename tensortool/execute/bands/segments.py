"""Joining a pipeline's sources, steps and sinks into segments, and running them.

A segment is the steps that one band goes through at once. Most jobs have one. Where a band would
need too much input, a segment ends, and the next reads its results as it would read a pipe.
"""

import functools
import math
from collections.abc import Callable, Sequence

from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape
from tensortool.core.pipeline import Access, Pipeline, Sink, Source, Step, covering_block
from tensortool.core.resources import Resources
from tensortool.core.spec import Arrays
from tensortool.execute.bands.cutting import (
    BlockAssembler,
    block_to_write,
    choose_grid,
    shared_unit,
)
from tensortool.execute.bands.readers import (
    CachingReader,
    DirectReader,
    ForwardReader,
    Reader,
    SideBySide,
    StepReader,
)
from tensortool.execute.bands.runner import BandRunner, Reducer

_EARLIER_SEGMENT = "the result of an earlier pass"


def write_bands(pipeline: Pipeline, sinks: Sequence[Sink], resources: Resources, box: Box) -> None:
    """Make a box of the results, of whole chunks of the sinks, and write it."""
    builder = _Builder(resources, pipeline.nbytes)
    reader = _chain(pipeline, resources, builder.add_step)
    in_order = any(sink.in_order for sink in sinks)
    # Bands follow the sinks' chunks. A sink of one chunk takes any order.
    chunks = [s.chunks for s in sinks if s.chunks is not None and s.chunks != reader.shape]
    runner = builder.runner(reader, chunks, in_order, sinks[0].nested_axes, is_one_sweep=True)
    writers = [
        BlockAssembler(sink, spec, box, block, resources.max_memory).write
        if (block := block_to_write(runner.grid, sink, spec, resources))
        else sink.write
        for sink, spec in zip(sinks, reader.specs, strict=True)
    ]

    def write(band: Box, arrays: Arrays) -> None:
        for writer, values in zip(writers, arrays, strict=True):
            writer(band, values)

    runner.write(box, write, all(sink.is_concurrent for sink in sinks))
    resources.progress(pipeline.nbytes, pipeline.nbytes)


def scan_bands(
    pipeline: Pipeline, look: Callable[[Box, Arrays], None], resources: Resources
) -> None:
    """Show `look` every part of the results once, in whatever order reads them best."""
    builder = _Builder(resources, pipeline.nbytes)
    reader = _chain(pipeline, resources, builder.add_step)
    builder.runner(reader).write(boxes.whole(reader.shape), look, is_concurrent=False)
    resources.progress(pipeline.nbytes, pipeline.nbytes)


def independent_block(pipeline: Pipeline, sinks: Sequence[Sink], resources: Resources) -> Shape:
    """Return the smallest block that a process can make without repeating another's work."""
    reader = _chain(pipeline, resources, StepReader)
    return shared_unit(reader, [sink.chunks for sink in sinks if sink.chunks is not None])


def _chain(
    pipeline: Pipeline, resources: Resources, add_step: Callable[[Reader, Step], Reader]
) -> Reader:
    """Build the reader of a pipeline's results, joining each step on with `add_step`."""
    first, *others = (
        functools.reduce(add_step, input.steps, _source_reader(input.source, resources))
        for input in pipeline.inputs
    )
    reader = SideBySide([first, *others]) if others else first
    return functools.reduce(add_step, pipeline.steps, reader)


def _source_reader(source: Source, resources: Resources) -> Reader:
    if source.access is Access.RANDOM or not source.spec.size:
        return DirectReader(source)
    if source.access is Access.CHUNKED:
        return CachingReader(source, resources)

    def fill(box: Box, out: Arrays) -> None:
        if (values := source.read(box, *out)) is not out[0]:
            out[0][...] = values

    return ForwardReader(fill, (source.spec,), source.description, resources)


class _Builder:
    """Puts as many steps into one segment as fit, and adds up the progress of the segments."""

    def __init__(self, resources: Resources, total: int) -> None:
        self._resources, self._total = resources, total
        self._shares: list[float] = []

    def runner(
        self,
        reader: Reader,
        chunks: Sequence[Shape] = (),
        in_order: bool = False,
        nested_axes: tuple[int, ...] = (),
        is_one_sweep: bool = False,
    ) -> BandRunner:
        advance = functools.partial(self._advance, len(self._shares))
        self._shares.append(0)
        grid = choose_grid(reader, chunks, in_order, self._resources, nested_axes, is_one_sweep)
        return BandRunner(reader, self._resources._replace(progress=advance), grid)

    def _advance(self, segment: int, done: int, total: int) -> None:
        self._shares[segment] = min(done / total, 1)
        share = sum(self._shares) / len(self._shares)
        self._resources.progress(int(share * self._total), self._total)

    def add_step(self, reader: Reader, step: Step) -> Reader:
        """Add a step to the current segment if it fits, and else split it or reduce in pieces."""
        fits = functools.partial(self._fits, reader)
        if reader.specs[0].size and fits(step):
            return StepReader(reader, step)
        head, *later = step.split(fits)
        shrinks = head.result(reader.specs)[0].size < reader.specs[0].size
        if later and (shrinks or any(part.reduction() for part in later)):
            reader = self.add_step(reader, head)
            for part in later:
                reader = self.add_step(self._as_stream(reader), part)
            return reader
        if (reduction := step.reduction()) is None:
            return StepReader(reader, step)
        specs = step.result(reader.specs)
        runner = self.runner(reader, in_order=reader.in_order or len(reduction.axes) != 1)
        reducer = Reducer(runner, reduction, specs)
        # A pipe passes only once, so each reading must finish whole slices of the results.
        inner = (
            specs[0].shape[reduction.axes[0] + 1 :] if reader.in_order and reduction.axes else ()
        )
        return ForwardReader(
            reducer.fill, specs, _EARLIER_SEGMENT, self._resources, math.prod(inner)
        )

    def _as_stream(self, reader: Reader) -> Reader:
        """End a segment, so that later steps hold its results instead of its larger input."""
        if isinstance(reader, ForwardReader):
            return reader
        is_one_piece = reader.nbytes(reader.shape) <= self._resources.band_bytes
        fill = self.runner(reader, in_order=not is_one_piece).fill
        # Results this small are best made at once, in the order that suits their source.
        granule = reader.specs[0].size if is_one_piece else 1
        return ForwardReader(fill, reader.specs, _EARLIER_SEGMENT, self._resources, granule)

    def _fits(self, reader: Reader, step: Step) -> bool:
        """Tell whether a step can gather the input of each band at once, and rarely twice."""
        resources, stepped = self._resources, StepReader(reader, step)
        one = (1,) * len(stepped.shape)
        if (least := covering_block(step, one)) != one:
            return stepped.cost(boxes.slab(least, stepped.shape)).held <= resources.band_bytes
        window, room = step.typical_input(one), resources.wide_band_bytes // 2
        cost = stepped.cost(one)
        unavoidable = reader.cost(tuple(min(extent, 2) for extent in window)).kept
        if not reader.in_order and cost.kept > max(resources.flight_bytes, unavoidable):
            return False  # The chunks under one window would not stay in the cache.
        if reader.nbytes(boxes.slab(window, reader.shape)) <= room:
            return True
        if reader.in_order or cost.held > resources.band_bytes // 4:
            return False
        # Small windows are better read again than large slices are held between two segments.
        outer = next(axis for axis, extent in enumerate(window) if extent > 1)
        return cost.kept > 0 or stepped.nbytes(stepped.shape[outer + 1 :]) > room
