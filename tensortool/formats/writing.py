"""Finishing a pipeline for an output: the steps that the writing options add, and the sinks."""

import os

import numpy as np

from tensortool.core.memory import ArraySource
from tensortool.core.pipeline import Input, Pipeline, Sink, Step, result_of
from tensortool.core.resources import Note, Resources, ignore
from tensortool.core.spec import Array, ArraySpec
from tensortool.execute.run import Executor, execute, hold, read
from tensortool.formats.io.output import Output
from tensortool.formats.options import WriteOptions
from tensortool.formats.registry import Format, index_map_format, output_format
from tensortool.ops.pointwise import conversion
from tensortool.ops.transpose import Transpose


def write(
    pipeline: Pipeline,
    output: Output,
    options: WriteOptions,
    resources: Resources,
    indices: Output | None = None,
    executor: Executor = execute,
) -> ArraySpec:
    """Run a pipeline into outputs, which the caller then commits. Return what was written."""
    format, note = output_format(output.path, options.format), resources.note
    options = options._replace(threads=resources.threads)
    spec, values = pipeline.specs[0], None
    if _shades_by_values(spec, options):
        _rehearse(spec, format, options)
        pipeline, executor = hold(pipeline, resources, executor), execute
        values = read(pipeline.inputs[0], resources)
    pipeline = pipeline.then(*_finishing_steps(spec, values, format, options, note))
    specs = pipeline.specs
    sinks = [format.create(output, specs[0], options, note)]
    if indices is not None:
        sinks.append(_index_sink(indices, specs[1], options, note, indices is output))
    executor(pipeline, sinks, resources)
    return specs[0]


def write_array(
    output: Output, array: Array, spec: ArraySpec, options: WriteOptions, resources: Resources
) -> None:
    """Write an array that is in memory already."""
    write(Pipeline((Input(ArraySource(array, spec)),)), output, options, resources)


def _shades_by_values(spec: ArraySpec, options: WriteOptions) -> bool:
    """Tell whether all values are needed first: for their range, or to look for holes."""
    if options.colormap is None:
        return options.normalize == "minmax"
    is_fixed = (
        spec.dtype == np.uint8 if options.normalize is None else options.normalize != "minmax"
    )
    return not is_fixed or spec.dtype.kind == "f" or spec.nodata is not None


def _rehearse(spec: ArraySpec, format: Format, options: WriteOptions) -> None:
    """Refuse, before the values are made, a result that an image format could not hold."""
    (result,) = result_of(_finishing_steps(spec, None, format, options, ignore), (spec,))
    if format.is_image:
        with Output(os.devnull) as nowhere:
            format.create(nowhere, result, options, ignore)


def _finishing_steps(
    spec: ArraySpec, values: Array | None, format: Format, options: WriteOptions, note: Note
) -> tuple[Step, ...]:
    if options.shades:
        from tensortool.formats.shading import shading_steps

        steps = shading_steps(spec, values, format, options, note)
    else:
        steps = conversion(spec.dtype, np.dtype(options.dtype or spec.dtype), spec.nodata)
    if options.layout is None:
        return steps
    return *steps, Transpose.to_layout(options.layout, result_of(steps, (spec,))[0])


def _index_sink(
    output: Output, spec: ArraySpec, options: WriteOptions, note: Note, follows_values: bool
) -> Sink:
    exact = WriteOptions(
        compression=options.compression,
        plain=options.plain,
        threads=options.threads,
        max_memory=options.max_memory,
    )
    sink = index_map_format(output.path).create_exact(output, spec, exact, note)
    if follows_values:
        # As one chunk it is complete, and so written, only after the last of the values.
        sink.chunks = spec.shape
    return sink
