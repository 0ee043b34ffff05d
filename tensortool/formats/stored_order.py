"""Working in the order in which files store their axes, where that is not the array's.

NIfTI's first axis is innermost. Transposing after reading and back before writing would take longer
than most resizes, and would need all of a compressed file at once.
"""

from collections.abc import Iterable, Sequence

from tensortool.core.pipeline import Pipeline, Sink, Step
from tensortool.formats.arrays import TransposedSink
from tensortool.formats.raw import RawSink
from tensortool.steps.shape import Rename, Reshape, Slice, Transpose
from tensortool.steps.values import Pixelwise, Pointwise


def in_stored_order(pipeline: Pipeline, sinks: Sequence[Sink]) -> tuple[Pipeline, Sequence[Sink]]:
    """Return a job that writes the same bytes, with less transposing and reshaping."""
    match sinks, pipeline.inputs, pipeline.steps:
        case [RawSink(in_order=False) as raw], _, [Reshape(), *later] if all(
            map(_ignores_axes, later)
        ):
            # An input's chunk is no box of the flattened array, so bands could not follow it.
            pipeline = Pipeline(pipeline.inputs, tuple(later))
            raw.reshape(pipeline.specs[0].shape)
        case [TransposedSink() as transposed], [input], _:
            steps = postponing_transposes(
                (*input.steps, *pipeline.steps, Transpose(transposed.order))
            )
            return Pipeline((input._replace(steps=()),), steps), [transposed.sink]
    return pipeline, sinks


def postponing_transposes(steps: Iterable[Step]) -> tuple[Step, ...]:
    """Move each transposition past the steps that can do without it, and join those that meet."""
    done: list[Step] = []
    for step in steps:
        earlier = done[-1] if done else None
        if isinstance(earlier, Transpose) and (swapped := _swapped(earlier, step)) is not None:
            done[-1:] = swapped
        else:
            done.append(step)
    return tuple(s for s in done if not (isinstance(s, Transpose) and s.changes_nothing))


def _ignores_axes(step: Step) -> bool:
    return isinstance(step, Pointwise) and not isinstance(step, Pixelwise)


def _swapped(transpose: Transpose, step: Step) -> list[Step] | None:
    """Return steps that do what these two do in turn, and that end with the transposition."""
    order = transpose.order
    back = [order.index(axis) for axis in range(len(order))]
    match step:
        case Transpose():
            return [Transpose(tuple(order[axis] for axis in step.order))]
        case Rename(names):
            return [Rename(names and tuple(names[axis] for axis in back)), transpose]
        case Slice(positions):
            kept = [a for a, each in zip(order, positions, strict=True) if isinstance(each, range)]
            remaining = Transpose(tuple(map(sorted(kept).index, kept)))
            return [Slice(tuple(positions[axis] for axis in back)), remaining]
        case _ if _ignores_axes(step):
            return [step, transpose]
    return [step.transposed(back), transpose] if hasattr(step, "transposed") else None
