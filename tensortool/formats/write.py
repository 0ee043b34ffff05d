"""Finishing a pipeline for an output: the steps that the writing options add, and the sinks."""

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from tensortool.core.pipeline import ArraySource, Input, Pipeline, Sink, Step, result_of
from tensortool.core.resources import Note, Resources, ignore
from tensortool.core.spec import Array, ArraySpec, DType, Specs
from tensortool.execute.pipelines import LOCAL, Execution, Executor, hold, read
from tensortool.formats.format import Abilities, Holds, WriteOptions
from tensortool.formats.raw import RawSink, TransposedSink
from tensortool.formats.registry import NPY, FormatEntry, index_map_format, output_format
from tensortool.steps.values import Pixelwise, Pointwise, output_conversion
from tensortool.system.output import Output

if TYPE_CHECKING:  # Few jobs need these steps, which take a fiftieth of a short command to import.
    from tensortool.steps.shape import Transpose


def start_writing(
    pipeline: Pipeline,
    output: Output,
    format: FormatEntry,
    options: WriteOptions,
    resources: Resources,
    indices: Output | None = None,
    executor: Executor = LOCAL,
) -> tuple[Execution, ArraySpec]:
    """Return the execution that fills the outputs, and the spec of the values that it writes.

    The caller runs it, and then commits the outputs. `options` must name the format, and have the
    threads of `resources`.
    """
    note = resources.note
    spec, values, index_maps = pipeline.specs[0], None, Pipeline(())
    # A heat map has other axes than its index map, so they cannot be made side by side.
    if _draws_by_values(spec, options) or (indices is not None and options.colormap):
        _check_before_work(spec, format, options)
        from tensortool.formats.draw import extreme_values, is_better_made_twice

        if indices is None and is_better_made_twice(pipeline, resources):
            values = extreme_values(pipeline, resources)
        else:
            first, *others = hold(pipeline, resources, executor).inputs
            pipeline, index_maps = Pipeline((first,)), Pipeline(tuple(others))
            executor = LOCAL
            values = read(first, resources)
    is_piped = output.is_standard_pipe and not options.plain
    pipeline = pipeline.then(*finishing_steps(spec, values, format, options, note, is_piped))
    specs = pipeline.specs
    if specs[0].storage.sidecars:
        from tensortool.formats.sidecars import write_sidecars

        specs = write_sidecars(output, specs[0], format), *specs[1:]
    # Nothing can be lost of values that are thrown away.
    sinks = [
        format.load().create(
            output, specs[0], options, ignore if output.path == os.devnull else note
        )
    ]
    if indices is not None and index_maps.inputs:
        index_maps = index_maps.then(*_following_layout(index_maps.specs[0], options))
        index_sink = _index_sink(indices, index_maps.specs[0], options, note)
        executor.start(pipeline, sinks, resources).run()
        return executor.start(index_maps, [index_sink], resources), specs[0]
    if indices is not None:
        sinks.append(_index_sink(indices, specs[1], options, note))
        if indices is output:
            # As one chunk it is complete, and so written, only after the last of the values.
            sinks[1].chunks = specs[1].shape
    return executor.start(*_in_stored_order(pipeline, sinks), resources), specs[0]


def written_specs(specs: Specs, format: FormatEntry, options: WriteOptions) -> Specs:
    """Describe what `start_writing` would give the sinks. A heat map is taken to have no alpha."""
    values = result_of(finishing_steps(specs[0], None, format, options, ignore), specs[:1])
    return values + (specs[1:] and result_of(_following_layout(specs[1], options), specs[1:]))


def write_array(
    output: Output, array: Array, spec: ArraySpec, options: WriteOptions, resources: Resources
) -> None:
    """Write an array that is in memory already."""
    format = output_format(output.path, options.format)
    options = options._replace(format=format.name, threads=resources.threads)
    pipeline = Pipeline((Input(ArraySource(array, spec)),))
    start_writing(pipeline, output, format, options, resources)[0].run()


def _draws_by_values(spec: ArraySpec, options: WriteOptions) -> bool:
    """Tell whether all values are needed first: for their range, or to look for no-data."""
    if options.colormap is None:
        return options.normalize == "minmax"
    is_fixed = (
        spec.dtype == np.uint8 if options.normalize is None else options.normalize != "minmax"
    )
    return not is_fixed or spec.dtype.kind == "f" or spec.nodata is not None


def _check_before_work(spec: ArraySpec, format: FormatEntry, options: WriteOptions) -> None:
    """Refuse, before the values are made, a result that an image format could not hold."""
    (result,) = written_specs((spec,), format, options)
    if not format.load().abilities.arrays:
        with Output(os.devnull) as nowhere:
            format.load().create(nowhere, result, options, ignore)


def finishing_steps(
    spec: ArraySpec,
    values: Array | None,
    format: FormatEntry,
    options: WriteOptions,
    note: Note,
    is_piped: bool = False,
) -> tuple[Step, ...]:
    """Return the steps that the writing options add. A drawing may need the `values`."""
    if options.draws:
        from tensortool.formats.draw import drawing_steps

        steps = drawing_steps(spec, values, format, options, note)
    elif spec.storage.masked_dtype and not (is_piped and format is NPY):
        steps = _marking_holes(spec, format.load().abilities, options.dtype)
    else:
        steps = _conversion(spec, np.dtype(options.dtype)) if options.dtype else ()
    if options.layout is None:
        return steps
    from tensortool.steps.shape import Transpose

    picture_axes = [name for name in ("H", "W", "C") if name in options.layout]
    if (
        not format.load().abilities.arrays
        and picture_axes
        and list(options.layout[-len(picture_axes) :]) != picture_axes
    ):
        note(
            f"{format.name.upper()} always ends with the axes {','.join(picture_axes)}; "
            "a .npy file or a Zarr store keeps any --output-layout"
        )
    return *steps, Transpose.to_layout(options.layout, result_of(steps, (spec,))[0])


def _conversion(spec: ArraySpec, dtype: DType) -> tuple[Step, ...]:
    if spec.storage.masked_dtype and spec.nodata is not None:
        from tensortool.steps import nodata

        if nodata.has_room(dtype):
            return (nodata.ConvertMasked(dtype, spec.nodata),)
    return output_conversion(spec, dtype)


def _marking_holes(spec: ArraySpec, abilities: Abilities, dtype: str | None) -> tuple[Step, ...]:
    """Give a mask the form that a format has for holes: a mask, no-data, NaN or alpha."""
    from tensortool.steps import nodata

    steps = _conversion(spec, np.dtype(dtype)) if dtype else ()
    (converted,) = result_of(steps, (spec,))
    if abilities.masks or (own := nodata.without_mask(converted)) is None:
        return steps
    as_nodata = nodata.MaskAsNodata(is_declared=Holds.NODATA in abilities.holds)
    if own.dtype.kind == "f":
        return *steps, as_nodata
    if as_nodata.is_declared:
        return as_nodata, *(output_conversion(spec, own.dtype) if dtype else ())
    has_alpha = not abilities.arrays and 4 in abilities.channels
    return *steps, *nodata.unmasking_steps(converted, own, has_alpha)


def _following_layout(indices: ArraySpec, options: WriteOptions) -> tuple[Step, ...]:
    """Order an index map like its heat map, whose colours it may lack."""
    if options.layout is None:
        return ()
    from tensortool.steps.shape import Transpose

    layout = tuple(name for name in options.layout if name in (indices.names or ()))
    return (Transpose.to_layout(layout, indices),)


def _index_sink(output: Output, spec: ArraySpec, options: WriteOptions, note: Note) -> Sink:
    exact = WriteOptions(
        compression=options.compression,
        plain=options.plain,
        is_index_map=True,
        threads=options.threads,
        max_memory=options.max_memory,
    )
    return index_map_format(output.path).load().create(output, spec, exact, note)


def _in_stored_order(pipeline: Pipeline, sinks: Sequence[Sink]) -> tuple[Pipeline, Sequence[Sink]]:
    """Return a job that writes the same bytes, with less transposing and reshaping.

    NIfTI's first axis is innermost. Transposing after reading and back before writing would take
    longer than most resizes, and would need all of a compressed file at once.
    """
    match sinks, pipeline.inputs:
        case [RawSink(in_order=False) as raw], _ if _only_reshapes(pipeline):
            # An input's chunk is no box of the flattened array, so bands could not follow it.
            pipeline = Pipeline(pipeline.inputs, pipeline.steps[1:])
            raw.reshape(pipeline.specs[0].shape)
        case [TransposedSink() as transposed], [input]:
            from tensortool.steps.shape import Transpose

            steps = _postponing_transposes(
                (*input.steps, *pipeline.steps, Transpose(transposed.order))
            )
            return Pipeline((input._replace(steps=()),), steps), [transposed.sink]
    return pipeline, sinks


def _only_reshapes(pipeline: Pipeline) -> bool:
    """Tell whether a pipeline starts with a reshape, after which the axes do not matter."""
    if not pipeline.steps or pipeline.specs[0].size != pipeline.inputs[0].spec.size:
        return False
    from tensortool.steps.shape import Reshape

    first, *later = pipeline.steps
    return isinstance(first, Reshape) and all(map(_ignores_axes, later))


def _postponing_transposes(steps: Iterable[Step]) -> tuple[Step, ...]:
    """Move each transposition past the steps that can do without it, and join those that meet."""
    from tensortool.steps.shape import Transpose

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


def _swapped(transpose: "Transpose", step: Step) -> list[Step] | None:
    """Return steps that do what these two do in turn, and that end with the transposition."""
    from tensortool.steps.shape import Rename, Slice, Transpose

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
    turned = step.transposed(back) if hasattr(step, "transposed") else None
    return None if turned is None else [turned, transpose]
