"""Pooling to far more windows than an axis has samples."""

from dataclasses import dataclass

from tensortool.core.boxes import Box, Shape
from tensortool.core.pipeline import Backend, Step
from tensortool.core.resources import Resources
from tensortool.core.spec import Arrays, Specs
from tensortool.ops.arrays import dtype_of
from tensortool.plan.passes import Pass, Plan
from tensortool.plan.resize import plan_picks
from tensortool.plan.taps import Sampler, Taps, picks
from tensortool.plan.windows import Windows


def with_repeated_windows(pool: Plan) -> tuple[Step, ...]:
    """Pool each distinct window of the innermost axis once, and repeat the results at the end.

    That axis goes first, to keep PyTorch's rule for ties. Stretched there and then, it would make
    every row as long as the result's. Its windows hold one sample or two neighbours, and
    `2 * length - 1` windows are each of those in turn.
    """
    (axis, windows, stride), *outer = pool.passes
    distinct = 2 * windows.in_length - 1
    pool = pool._replace(passes=(Pass(axis, Windows(windows.in_length, distinct), stride), *outer))
    repeating = Pass(axis, _Repeats(distinct, windows.out_length, windows))
    return pool, _OnEach(plan_picks(pool.out_shape, pool.out_dtype, [repeating]))


@dataclass(frozen=True)
class _Repeats(Sampler):
    windows: Sampler

    @property
    def reach(self) -> int:
        return 1

    def taps(self, start: int, stop: int) -> Taps:
        windows = self.windows.taps(start, stop)
        return picks(windows.first + windows.last)


@dataclass(frozen=True)
class _OnEach(Step):
    """Picks the same samples of the values and of their index map."""

    plan: Plan

    def result(self, specs: Specs) -> Specs:
        return tuple(self.plan.result((spec,))[0]._replace(dtype=spec.dtype) for spec in specs)

    def run(
        self, arrays: Arrays, backend: Backend, resources: Resources, out: Arrays | None = None
    ) -> Arrays:
        plans = (plan_picks(self.plan.in_shape, dtype_of(a), self.plan.passes) for a in arrays)
        return tuple(
            plan.run((array,), backend, resources)[0]
            for plan, array in zip(plans, arrays, strict=True)
        )

    def crop(self, box: Box) -> tuple[Box, Step]:
        inputs, plan = self.plan.crop(box)
        return inputs, _OnEach(plan)

    def typical_input(self, block: Shape) -> Shape:
        return self.plan.typical_input(block)

    def working_bytes(self, block: Shape) -> int:
        return self.plan.working_bytes(block)
