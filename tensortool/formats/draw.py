"""The steps of `--normalize` and `--colormap`, for what an output's format takes."""

import numpy as np

from tensortool.core.boxes import Box
from tensortool.core.pipeline import Access, Pipeline, Step, result_of
from tensortool.core.resources import Note, Resources
from tensortool.core.spec import Array, Arrays, ArraySpec, nodata_of
from tensortool.errors import ShapeError
from tensortool.execute.pipelines import scan
from tensortool.formats.fit import channel_axis
from tensortool.formats.format import WriteOptions
from tensortool.formats.registry import FormatEntry
from tensortool.steps.draw import Colormap, Normalize, extremes, finite_range, has_nodata
from tensortool.steps.nodata import without_mask
from tensortool.steps.shape import Rename, Slice


def is_better_made_twice(pipeline: Pipeline, resources: Resources) -> bool:
    """Tell whether results are too large to hold beside their picture, and can be made again."""
    can_reread = all(each.source.access is not Access.FORWARD for each in pipeline.inputs)
    return can_reread and pipeline.specs[0].nbytes > resources.max_memory // 8


def extreme_values(pipeline: Pipeline, resources: Resources) -> Array:
    """Run a pipeline, and keep just what decides its drawing: the extremes, and any no-data."""
    spec = pipeline.specs[0]
    kept, nodata = np.empty(0, spec.dtype), nodata_of(spec)

    def look(box: Box, arrays: Arrays) -> None:
        nonlocal kept
        kept = extremes(np.concatenate([kept, extremes(arrays[0], nodata)]), nodata)

    scan(pipeline, look, resources)
    return kept


def drawing_steps(
    spec: ArraySpec, values: Array | None, format: FormatEntry, options: WriteOptions, note: Note
) -> tuple[Step, ...]:
    """Return the steps for an array. `values` are all of its values, their `extremes`, or None."""
    if spec.palette is not None:
        note("the palette is dropped: --normalize and --colormap take the indices as values")
    dtype = np.dtype(options.dtype or format.load().abilities.dtypes[0])
    limits, nodata = options.normalize or (0, 255), nodata_of(spec)
    if options.normalize is None and (without_mask(spec) or spec).dtype != np.uint8:
        note("the colours run from the least value to the greatest; --normalize LO,HI fixes them")
        limits = "minmax"
    if limits == "minmax":
        limits = (0, 0) if values is None else finite_range(values, nodata)
    normalize = Normalize(limits, dtype, nodata)
    if options.colormap is None:
        return (normalize,)
    has_alpha = values is not None and has_nodata(values, nodata)
    colormap = Colormap.of(options.colormap, normalize, has_alpha)
    is_picture = not format.load().abilities.arrays
    axis = channel_axis(spec, note) if is_picture else spec.axis_named("C")
    steps = *_dropping_channel(spec, axis), colormap
    (heat,) = result_of(steps, (spec,))
    if options.overlay is not None:
        steps = *steps, options.overlay(heat, note)
    if heat.names is None and is_picture:
        # A picture's colours must be known for what they are, however short its other axes.
        return *steps, Rename((*(None for _ in heat.shape[1:]), "C"))
    return steps


def _dropping_channel(spec: ArraySpec, axis: int | None) -> tuple[Step, ...]:
    if axis is not None and spec.shape[axis] != 1:
        raise ShapeError(f"--colormap takes one channel, but there are {spec.shape[axis]}")
    return () if axis is None else (Slice.of([(axis, 0)], spec),)
