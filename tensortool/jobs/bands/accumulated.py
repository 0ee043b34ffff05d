"""Windows too large for a band: the input is read once, and each band updates running results."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape, box_shape
from tensortool.core.resources import check_memory
from tensortool.core.spec import Array
from tensortool.jobs.bands.readers import Reader
from tensortool.jobs.bands.stage import Context, Put, first_needed_after, outer_pass, slice_size
from tensortool.jobs.bands.workers import Scratch, Workers
from tensortool.plan.passes import Plan

# With this many inputs to an output in each band, updating the results costs little.
_INPUTS_PER_UPDATE = 16


class Accumulated(ABC):
    """Runs a plan of adaptive windows, one section of the outputs at a time."""

    def __init__(self, plan: Plan, reader: Reader, context: Context) -> None:
        self._plan, self._reader, self._context = plan, reader, context
        outer, settings = outer_pass(plan), context.settings
        assert outer is not None
        self._outer = outer
        band_bytes = settings.wide_band_bytes if reader.scattered else settings.band_bytes
        self._band_size = int(band_bytes / self._bytes_per_input())
        self._section = self._section_shape(self._band_size // _INPUTS_PER_UPDATE)
        if reader.forward_only:
            self._take_whole_slices()
        self._workers = Workers(settings, band_bytes)
        self._running = Scratch()
        self._last_section: Box | None = None
        self._last_results: tuple[Array, ...] = ()

    def emit(self, outputs: Box, put: Put) -> None:
        covered, inner = outputs, self._outer.axis + 1
        if self._reader.forward_only:
            # A later stage may ask for a slice in parts, but its input passes only once.
            covered = outputs[:inner] + boxes.whole(self._plan.out_shape[inner:])
        for section in boxes.cover(covered, self._section):
            if section != self._last_section:
                self._last_section, self._last_results = section, self._accumulate(section)
            wanted = boxes.relative(boxes.overlap(outputs, section), section)
            values, *indices = (result[wanted] for result in self._last_results)
            put((self._context.finished(values), *indices))

    @abstractmethod
    def _bytes_per_input(self) -> float:
        """Estimate what a band takes for each of its samples."""

    @abstractmethod
    def _accumulate(self, section: Box) -> tuple[Array, ...]: ...

    def _section_shape(self, size: int) -> Shape:
        return boxes.block_of(self._plan.out_shape, size)

    def _take_whole_slices(self) -> None:
        plan, axis, windows = self._plan, self._outer.axis, self._outer.sampler
        self._section = self._section[: axis + 1] + plan.out_shape[axis + 1 :]
        size = math.prod(self._section) * plan.out_bytes // math.prod(plan.out_shape)
        what = "a pipe cannot be read twice, and holding one slice of the result"
        check_memory(what, size, self._context.settings.max_memory)
        if self._section[axis] < windows.out_length and windows.in_length % windows.out_length:
            self._reader.reserve(
                slice_size(plan.in_shape, axis), "the slice that two windows share"
            )

    def _sweep(
        self,
        section: Box,
        prepare: Callable[[Box, Array, Scratch], Any],
        update: Callable[[Box, Any], None],
    ) -> None:
        """Prepare the bands that a section reads on any thread, and update with them in C order."""
        inputs, _ = self._plan.crop(section)
        share = boxes.size(section) / math.prod(self._plan.out_shape) / boxes.size(inputs)

        def compute(band: Box, values: Array, scratch: Scratch) -> Any:
            return prepare(band, self._context.prepared(values, self._plan), scratch)

        def write(band: Box, prepared: Any) -> None:
            update(band, prepared)
            self._context.advance(boxes.size(band) * share)

        self._reader.keep_from(first_needed_after(self._plan, section))
        bands = boxes.cover(inputs, boxes.block_of(box_shape(inputs), self._band_size))
        self._workers.run(bands, self._reader.read, compute, write, self._reader.forward_only)
