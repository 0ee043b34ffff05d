"""Steps that run other steps: tile by tile, side by side, or on each part of complex values."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tensortool.backends.devices import dtype_of, empty, gpu_steps, paste
from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape, with_entry
from tensortool.core.nodata import is_valid, neighbours
from tensortool.core.pipeline import Backend, Step, covering_block, result_of
from tensortool.core.resources import Note, Resources
from tensortool.core.spec import Array, Arrays, ArraySpec, Specs, nodata_of
from tensortool.errors import DTypeError
from tensortool.plan.passes import Plan
from tensortool.steps.values import NumPyStep, Pointwise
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

    def transposed(self, order: list[int]) -> "Chain | None":
        """Return the chain for the transposed input, if all of its steps have such a form."""
        steps = [getattr(step, "transposed", lambda _: None)(order) for step in self.steps]
        return Chain(tuple(filter(None, steps))) if all(steps) else None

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
            with_entry(tile, axis, -(-extent // 2))
            for axis, extent in enumerate(tile)
            if extent > 1 == least[axis]
        ]
        if not halves:
            break
        tile = min(halves, key=cost_per_output)
    return tile


@dataclass(frozen=True)
class Branches(Step):
    """Applies several plans side by side. Each comes with the position of the array it reads."""

    plans: tuple[tuple[int, Plan], ...]

    def result(self, specs: Specs) -> Specs:
        # While a chain is split, each of its steps is tried on the chain's own, single input.
        return tuple(plan.result(specs[n:] or specs)[0] for n, plan in self.plans)

    def run(
        self, arrays: Arrays, backend: Backend, resources: Resources, out: Arrays | None = None
    ) -> Arrays:
        return tuple(plan.run((arrays[n],), backend, resources)[0] for n, plan in self.plans)

    def crop(self, box: Box) -> tuple[Box, Step]:
        parts = tuple((number, plan.crop(box)[1]) for number, plan in self.plans)
        return self.plans[0][1].crop(box)[0], Branches(parts)

    def transposed(self, order: list[int]) -> Step:
        return Branches(tuple((number, plan.transposed(order)) for number, plan in self.plans))

    def typical_input(self, block: Shape) -> Shape:
        return self.plans[0][1].typical_input(block)

    def working_bytes(self, block: Shape) -> int:
        return max(plan.working_bytes(block) for _, plan in self.plans)

    def split(self, fits: Callable[[Step], bool]) -> tuple[Step, ...]:
        if fits(self):
            return (self,)
        first, *later = zip(*(plan.split(lambda _: False) for _, plan in self.plans), strict=True)
        numbers = (number for number, _ in self.plans)
        head = Branches(tuple(zip(numbers, first, strict=True)))
        return head, *(Branches(tuple(enumerate(plans))) for plans in later)


def by_parts(
    spec: ArraySpec, real_steps: Callable[[ArraySpec], tuple[Step, ...]], blends: bool
) -> tuple[Step, ...]:
    """Return the steps for a complex array, given a way to make those for a real one."""
    part = _part_of(spec)
    if not blends or (nodata := nodata_of(spec)) is None:
        return tuple(map(ByParts, real_steps(part)))
    # One part of a valid value may equal the no-data value, so holes travel as NaN in both.
    steps = map(ByParts, real_steps(part._replace(nodata=math.nan)))
    return MoveNodata(nodata, math.nan), *steps, MoveNodata(math.nan, nodata)


@dataclass(frozen=True)
class ByParts(NumPyStep):
    """Applies a step for real numbers to each part of complex ones."""

    step: Step

    def result(self, specs: Specs) -> Specs:
        (part,) = self.step.result((_part_of(specs[0]),))
        return (part._replace(dtype=np.promote_types(part.dtype, np.complex64)),)

    def run_on_host(self, arrays: Arrays, backend: Backend, resources: Resources) -> Arrays:
        (values,) = arrays
        (real,) = self.step.run((values.real,), backend, resources)
        result = real.astype(np.promote_types(real.dtype, np.complex64))
        (result.imag,) = self.step.run((values.imag,), backend, resources)
        return (result,)

    def run_on_gpu(self, arrays: Arrays, backend: Backend) -> Arrays:
        raise DTypeError("a complex array on a GPU cannot be resized", hint="resize each part")

    def crop(self, box: Box) -> tuple[Box, Step]:
        inputs, step = self.step.crop(box)
        return inputs, ByParts(step)

    def typical_input(self, block: Shape) -> Shape:
        return self.step.typical_input(block)

    def working_bytes(self, block: Shape) -> int:
        # A dense copy of one part of the input, and both parts of the result.
        parts = math.prod(self.typical_input(block)) + 2 * math.prod(block)
        return self.step.working_bytes(block) + 8 * parts

    def split(self, fits: Callable[[Step], bool]) -> tuple[Step, ...]:
        if not isinstance(self.step, Plan):  # Between the pieces of any other lie several arrays.
            return (self,)
        return tuple(map(ByParts, self.step.split(lambda plan: fits(ByParts(plan)))))


@dataclass(frozen=True)
class MoveNodata(Pointwise):
    """Changes the no-data value of complex values. A valid one that equals it steps aside."""

    old: float
    new: float

    def apply(self, values: Array, note: Note) -> Array:
        valid = is_valid(values, self.old)
        if math.isnan(self.new):
            return np.where(valid, values, complex(math.nan, math.nan))
        aside = neighbours(self.new, values.real.dtype)[1]
        return np.where(valid, np.where(values == self.new, aside, values), self.new)


def _part_of(spec: ArraySpec) -> ArraySpec:
    return spec._replace(dtype=np.finfo(spec.dtype).dtype)
