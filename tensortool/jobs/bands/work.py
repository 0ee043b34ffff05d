"""A job's plan with its conversions: all that is needed to run it whole, or band by band."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tensortool.backends.devices import backend_for
from tensortool.core.spec import Array, DType
from tensortool.formats.source import Source
from tensortool.jobs.bands.settings import Conversion, Settings
from tensortool.ops import arrays
from tensortool.plan.passes import Plan
from tensortool.plan.unpool import UnpoolPlan

if TYPE_CHECKING:
    from tensortool.jobs.bands.stage import Stage


class Work(NamedTuple):
    """It can be sent to another process."""

    plan: Plan | UnpoolPlan
    # The types that the plan makes: of the values, then of the index map if there is one.
    dtypes: tuple[DType, ...]
    conversion: Conversion

    @property
    def written_dtypes(self) -> tuple[DType, ...]:
        return self.conversion.written(self.dtypes[0]), *self.dtypes[1:]

    @property
    def can_be_cut(self) -> bool:
        axis, plan = self.conversion.alpha_axis, self.plan
        if axis is None:
            return 0 not in plan.out_shape
        # Weighting by alpha needs whole pixels, which bands have only with channels last.
        resized = isinstance(plan, Plan) and any(step.axis == axis for step in plan.passes)
        return axis == len(plan.in_shape) - 1 and not resized and 0 not in plan.out_shape

    def total_bytes(self, sources: Sequence[Source]) -> int:
        result_bytes = sum(dtype.itemsize for dtype in self.written_dtypes)
        return sum(each.nbytes for each in sources) + math.prod(self.plan.out_shape) * result_bytes

    def compute_whole(self, sources: Sequence[Source], settings: Settings) -> tuple[Array, ...]:
        plan, device, threads = self.plan, settings.device, settings.threads
        values = sources[0].read()
        indices: list[Array] = []
        if isinstance(plan, UnpoolPlan):
            values = arrays.unpool(plan, values, sources[1].read(), device, threads)
        else:
            values = self.conversion.before(values, plan.in_dtype)
            if plan.passes:
                values, *indices = arrays.apply(plan, values, device, threads)
        return self.conversion.after(values), *indices

    def stage(
        self, sources: Sequence[Source], settings: Settings, advance: Callable[[float], None]
    ) -> "Stage":
        """Choose how to make the bands. What would not fit in memory is refused here."""
        # A small array is done before these would be imported.
        from tensortool.jobs.bands.choice import stage_for
        from tensortool.jobs.bands.readers import open_reader
        from tensortool.jobs.bands.scattered import Scattered
        from tensortool.jobs.bands.stage import Context

        context = Context(settings, backend_for(None, settings.device), self.conversion, advance)
        values, *indices = (open_reader(source, settings) for source in sources)
        if isinstance(self.plan, UnpoolPlan):
            return Scattered(self.plan, self.dtypes[0], values, indices[0], context)
        return stage_for(self.plan, values, context)
