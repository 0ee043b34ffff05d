"""Reading the photograph of `--overlay`, and fitting it to a heat map."""

from pathlib import Path

import numpy as np

from tensortool.core.pipeline import Step
from tensortool.core.resources import Note, Resources
from tensortool.core.spec import ArraySpec
from tensortool.errors import OptionError, ShapeError
from tensortool.execute.run import read
from tensortool.formats.failures import input_name, naming_file_in_errors
from tensortool.formats.images.arranging import named_plane
from tensortool.formats.options import STANDARD_STREAM, ReadOptions, WriteOptions
from tensortool.formats.reading import open_single
from tensortool.ops.overlay import Overlay
from tensortool.ops.pointwise import white
from tensortool.ops.prepare.operator import Prepare, picture_names
from tensortool.ops.resize import Resize

DEFAULT_OPACITY = 0.5


def check_overlay(options: WriteOptions) -> None:
    if options.overlay is None:
        raise OptionError("--opacity is that of a heat map over the picture of --overlay")
    if options.colormap is None:
        raise OptionError("--overlay lays a heat map over a picture", hint="add --colormap turbo")
    if options.overlay == STANDARD_STREAM or Path(options.overlay).is_fifo():
        raise OptionError("the picture of --overlay is read more than once, so it cannot be a pipe")
    if options.opacity is not None and not 0 <= options.opacity <= 1:
        raise OptionError(f"the opacity is from 0 to 1, not {options.opacity}")


def overlay_step(heat: ArraySpec, options: WriteOptions, note: Note) -> Step:
    """Read the photograph, and return the step that lays each frame of a heat map over it.

    The photograph is stretched to the map's size.
    """
    assert options.overlay is not None
    if len(heat.shape) < 3 or not heat.size:
        raise ShapeError(f"a map of shape {heat.shape[:-1]} has no height and width to overlay")
    plane = named_plane(heat) or (len(heat.shape) - 3, len(heat.shape) - 2)
    resize = Resize.of([heat.shape[axis] for axis in plane], mode="bilinear", antialias=True)
    fit = Prepare(resize, dtype=None, layout=tuple("HWC" if plane[0] < plane[1] else "WHC"))
    reading = ReadOptions(
        palette="expand",
        ignore_orientation=options.ignore_orientation,
        max_memory=options.max_memory,
    )
    with (
        naming_file_in_errors(f"--overlay {input_name(options.overlay)}"),
        open_single(options.overlay, reading, note) as input,
    ):
        if not set(picture_names(input.spec)) <= set("HWC"):
            raise ShapeError(f"it has shape {input.spec.shape}, which is not that of one picture")
        resources = Resources(threads=options.threads, max_memory=options.max_memory)
        photo = read(input.then(*fit.steps(input.spec)), resources)
    top = white(photo.dtype, input.spec.bits)
    frames = tuple(axis for axis in range(len(heat.shape) - 1) if axis not in plane)
    photo = np.broadcast_to(np.expand_dims(photo, frames), (*heat.shape[:-1], 3))
    opacity = DEFAULT_OPACITY if options.opacity is None else options.opacity
    return Overlay(
        axis=-1,
        channels=3,
        in_channels=heat.shape[-1],
        photo=photo,
        photo_white=top,
        opacity=opacity,
    )
