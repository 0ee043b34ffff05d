"""Several steps as one, so that what lies between them never leaves the cache."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tensortool.backends.devices import dtype_of, empty, gpu_steps, paste
from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape
from tensortool.core.pipeline import Backend, Step, covering_block, result_of
from tensortool.core.resources import Resources
from tensortool.core.spec import Arrays, ArraySpec, Specs
from tensortool.steps.values import Pointwise
from tensortool.system.threads import for_each, thread_count

# The most elements that a tile may put between its steps. Fewer would spend the time in Python.
TILE_ELEMENTS = 1 << 21
# For an array that lives on a GPU.
GPU_TILE_ELEMENTS = 1 << 26
# A value and its weight, in floats.
_ELEMENT_BYTES = 8
# Starting a run of outputs costs about as much as this many of them.
_RUN_COST = 64


@dataclass(frozen=True)
class Chain(Step):
    """Runs its steps tile by tile. Only the last of them may need `covering`."""

    steps: tuple[Step, ...]

    def result(self, specs: Specs) -> Specs:
        return result_of(self.steps, specs)

    def run(
        self, arrays: Arrays, backend: Backend, resources: Resources, out: Arrays | None = None
    ) -> Arrays:
        specs = self.result(tuple(ArraySpec(tuple(a.shape), dtype_of(a)) for a in arrays))
        shape, on_host = specs[0].shape, isinstance(arrays[0], np.ndarray)
        most = TILE_ELEMENTS if on_host else GPU_TILE_ELEMENTS
        if 0 in shape:
            return self._run_steps(arrays, backend, resources)
        if (tile := _tile(self, shape, most)) == shape:
            return self._run_tile(arrays, backend, resources)
        if out is None or not on_host or np.may_share_memory(out[0], arrays[0]):
            out = tuple(empty(arrays[0], shape, spec.dtype) for spec in specs)
        one_thread = resources._replace(threads=1)

        def fill(box: Box) -> None:
            inputs, part = _cropped(self, tuple((side.start, side.stop) for side in box))
            made = part._run_tile(tuple(a[inputs] for a in arrays), backend, one_thread)
            for result, values in zip(out, made, strict=True):
                paste(values, result, box)

        workers = thread_count(resources.threads) if on_host else 1
        for_each(fill, boxes.cover(boxes.whole(shape), tile), workers)
        return out

    def covering(self, box: Box) -> Box:
        return self.steps[-1].covering(box)

    def crop(self, box: Box) -> tuple[Box, "Chain"]:
        parts = []
        for step in reversed(self.steps):
            box, part = step.crop(box)
            parts.append(part)
        return box, Chain(tuple(reversed(parts)))

    def typical_input(self, block: Shape) -> Shape:
        return self._blocks(block)[-1]

    def working_bytes(self, block: Shape) -> int:
        pairs = zip(reversed(self.steps), self._blocks(block), strict=False)
        tables = sum(step.working_bytes(made) for step, made in pairs)
        return tables + _ELEMENT_BYTES * min(self.elements(block), TILE_ELEMENTS)

    def split(self, fits: Callable[[Step], bool]) -> tuple[Step, ...]:
        """Cut where the first step that does not fit would cut itself."""
        for number, step in enumerate(self.steps):
            head, *later = step.split(fits)
            if later:
                before, after = self.steps[:number], self.steps[number + 1 :]
                return Chain((*before, head)), *later[:-1], Chain((later[-1], *after))
        return (self,)

    def elements(self, block: Shape) -> int:
        """Estimate the most elements that any step reads or makes for a block of outputs."""
        return max(map(math.prod, self._blocks(block)))

    def _blocks(self, block: Shape) -> list[Shape]:
        """Return the block, and the input that each step needs for it, from the last step back."""
        blocks = [block]
        for step in reversed(self.steps):
            blocks.append(step.typical_input(blocks[-1]))
        return blocks

    def _needs_host(self) -> bool:
        return any(
            step._needs_host() if isinstance(step, Chain) else isinstance(step, Pointwise)
            for step in self.steps
        )

    def _run_tile(self, arrays: Arrays, backend: Backend, resources: Resources) -> Arrays:
        """Send a tile to a GPU once, unless one output reads more than that may have room for."""
        run = functools.partial(self._run_steps, backend=backend, resources=resources)
        is_sent = resources.device == "cuda" and isinstance(arrays[0], np.ndarray)
        if not is_sent or self._needs_host() or arrays[0].size > GPU_TILE_ELEMENTS:
            return run(arrays)
        return gpu_steps().from_host(run, arrays)

    def _run_steps(self, arrays: Arrays, backend: Backend, resources: Resources) -> Arrays:
        for step in self.steps:
            arrays = step.run(arrays, backend, resources)
        return arrays


@functools.lru_cache(maxsize=1024)
def _cropped(chain: Chain, bounds: tuple[tuple[int, int], ...]) -> tuple[Box, Chain]:
    return chain.crop(tuple(slice(*ends) for ends in bounds))


@functools.lru_cache(maxsize=256)
def _tile(chain: Chain, shape: Shape, most_elements: int) -> Shape:
    """Halve the outputs until they fit, each time along the axis where that wastes the least."""
    least = covering_block(chain, (1,) * len(shape))

    def cost_per_output(block: Shape) -> float:
        cut = max(axis for axis, extent in enumerate(block) if extent < shape[axis])
        read = math.prod(chain.typical_input(block))
        return read / math.prod(block) * (1 + _RUN_COST / math.prod(block[cut:]))

    tile = shape
    while chain.elements(tile) > most_elements:
        halves = [
            (*tile[:axis], -(-extent // 2), *tile[axis + 1 :])
            for axis, extent in enumerate(tile)
            if extent > 1 == least[axis]
        ]
        if not halves:
            break
        tile = min(halves, key=cost_per_output)
    return tile
