"""Resizing complex values as their real and imaginary parts."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tensortool.core.boxes import Box, Shape
from tensortool.core.nodata import is_valid, neighbours, nodata_of
from tensortool.core.pipeline import Backend, Step
from tensortool.core.resources import Note, Resources
from tensortool.core.spec import Array, Arrays, ArraySpec, Specs
from tensortool.errors import DTypeError
from tensortool.plan.passes import Plan
from tensortool.steps.values import NumPyStep, Pointwise


def by_parts(
    spec: ArraySpec, real_steps: Callable[[ArraySpec], tuple[Step, ...]], blends: bool
) -> tuple[Step, ...]:
    """Return the steps for a complex array, given a way to make those for a real one."""
    part = _part_of(spec)
    if not blends or (nodata := nodata_of(spec)) is None:
        return tuple(map(ByParts, real_steps(part)))
    # One part of a valid value may equal the no-data value, so holes travel as NaN in both.
    steps = map(ByParts, real_steps(part._replace(nodata=math.nan)))
    return MoveHoles(nodata, math.nan), *steps, MoveHoles(math.nan, nodata)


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
class MoveHoles(Pointwise):
    """Marks the holes with another value. A valid one that would read as a hole steps aside."""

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
