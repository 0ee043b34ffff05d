"""Choosing the stages that run a plan in little memory."""

from tensortool.core import boxes
from tensortool.core.spec import Array
from tensortool.jobs.bands.gathered import Gathered
from tensortool.jobs.bands.maxima import RunningMaxima
from tensortool.jobs.bands.readers import HeldReader, PipeReader, Reader
from tensortool.jobs.bands.repeating import Repeating, row_for
from tensortool.jobs.bands.settings import Settings
from tensortool.jobs.bands.stage import Context, Stage, outer_pass, slice_size, window_size
from tensortool.jobs.bands.sums import RunningSums
from tensortool.plan.bands import footprint
from tensortool.plan.passes import Arithmetic, Pass, Plan
from tensortool.plan.windows import Means

# Windows up to this long on each axis are gathered faster than so many maxima are updated.
_SHORT_WINDOW = 4


def stage_for(plan: Plan, reader: Reader, context: Context) -> Stage:
    outer, settings = outer_pass(plan), context.settings
    if not reader.scattered and (row := row_for(plan, settings)):
        return Repeating(plan, reader, context, row)
    if outer is None or isinstance(reader, HeldReader):
        return Gathered(plan, reader, context)
    window_bytes = window_size(plan) * plan.in_dtype.itemsize
    # Running results are kept for any box of samples, but weighting by alpha takes whole pixels.
    can_accumulate = context.conversion.alpha_axis is None
    if plan.arithmetic is Arithmetic.MAX:
        if can_accumulate and window_bytes > settings.band_bytes // 2 and _has_long_windows(plan):
            return RunningMaxima(plan, reader, context)
    elif window_bytes > settings.wide_band_bytes // 2:
        can_sum = can_accumulate and type(outer.sampler) is Means and plan.passes[0] is outer
        if can_sum and len(plan.passes) == 1:
            return RunningSums(plan, reader, context)
        count = 1 if can_sum else _passes_shrinking_slices(plan, outer)
        if count and (reader.forward_only or not _is_better_read_again(plan, outer, settings)):
            return _in_two_stages(plan, count, reader, context)
    return Gathered(plan, reader, context)


def _has_long_windows(plan: Plan) -> bool:
    return any(step.sampler.reach > _SHORT_WINDOW for step in plan.passes)


def _is_better_read_again(plan: Plan, outer: Pass, settings: Settings) -> bool:
    """Tell whether the slices held between two stages would be large, and a window is not."""
    slice_bytes = slice_size(plan.out_shape, outer.axis) * plan.work_dtype.itemsize
    one_output = footprint(plan, (1,) * len(plan.out_shape))
    return slice_bytes > settings.wide_band_bytes // 2 and one_output <= settings.band_bytes // 4


def _passes_shrinking_slices(plan: Plan, outer: Pass) -> int:
    """Count the leading passes that shrink what the outer pass has to hold."""
    return next(
        count
        for count, step in enumerate(plan.passes)
        if step is outer or step.sampler.out_length >= step.sampler.in_length
    )


def _in_two_stages(plan: Plan, count: int, reader: Reader, context: Context) -> Stage:
    """Let the later passes read the results of the first `count` as if from a pipe."""
    head, tail = plan.split_passes(count)
    first = stage_for(head, reader, context._replace(is_last=False))

    def read_into(start: int, out: Array) -> None:
        def put(results: tuple[Array, ...]) -> None:
            nonlocal out
            filled, out = out[: results[0].size], out[results[0].size :]
            filled[...] = results[0].reshape(-1)

        for box in boxes.of_range(start, start + out.size, head.out_shape):
            first.emit(box, put)

    pipe = PipeReader(read_into, head.out_shape, head.out_dtype, context.settings)
    return stage_for(tail, pipe, context._replace(is_first=False))
