"""The files that are read along with an input: for its size, its palette or its background."""

import contextlib
import os
import stat
from dataclasses import dataclass

import numpy as np

from tensortool.batch.job import Job
from tensortool.core.pipeline import Step
from tensortool.core.resources import Note, Resources
from tensortool.core.spec import ArraySpec
from tensortool.errors import (
    FormatError,
    OptionError,
    ShapeError,
    TensorToolError,
    naming_file_in_errors,
)
from tensortool.execute.pipelines import read
from tensortool.formats.fit import named_plane
from tensortool.formats.format import ReadOptions
from tensortool.formats.read import first_specs, open_single
from tensortool.formats.registry import is_stored
from tensortool.ops.binding import bind
from tensortool.ops.operator import Context
from tensortool.ops.prepare import Prepare, picture_names
from tensortool.ops.resize import Resize
from tensortool.steps.draw import Overlay
from tensortool.steps.values import white
from tensortool.system.streams import STANDARD_STREAM, input_name

DEFAULT_OPACITY = 0.5


def read_palette(path: str) -> bytes:
    with naming_file_in_errors(f"--palette-from {input_name(path)}"):
        (spec,) = first_specs(path, ReadOptions(palette="keep"), 1)
        if spec.palette is None:
            raise FormatError("it has no palette", hint="give a mask that is stored as indices")
    return spec.palette


def read_reference(path: str, job: Job) -> ArraySpec:
    """Describe the file that the operator's size refers to.

    --key and --frame are for the input, and for this file only if it has that part too.
    """
    assert job.reference is not None
    options = job.read._replace(nodata=None)
    with naming_file_in_errors(f"{job.reference.flag} {input_name(path)}"):
        if (options.key, options.frame) != (None, None) and is_stored(path):
            with contextlib.suppress(TensorToolError):
                return first_specs(path, options, 1)[0]
            options = options._replace(key=None, frame=None)
        return first_specs(path, options, 1)[0]


def check_overlay(path: str | None, opacity: float | None, colormap: str | None) -> None:
    if path is None:
        raise OptionError("--opacity is that of a heat map over the picture of --overlay")
    if colormap is None:
        raise OptionError("--overlay lays a heat map over a picture", hint="add --colormap turbo")
    if path == STANDARD_STREAM or (os.path.exists(path) and stat.S_ISFIFO(os.stat(path).st_mode)):
        raise OptionError("the picture of --overlay is read more than once, so it cannot be a pipe")
    if opacity is not None and not 0 <= opacity <= 1:
        raise OptionError(f"the opacity is from 0 to 1, not {opacity}")


@dataclass(frozen=True)
class Photograph:
    """The picture of --overlay, which is stretched to the size of a heat map."""

    path: str
    opacity: float | None
    reading: ReadOptions

    def __call__(self, heat: ArraySpec, note: Note) -> Step:
        """Read it, and return the step that lays each frame of the heat map over it."""
        if len(heat.shape) < 3 or not heat.size:
            raise ShapeError(f"a map of shape {heat.shape[:-1]} has no height and width to overlay")
        plane = named_plane(heat) or (len(heat.shape) - 3, len(heat.shape) - 2)
        resize = Resize.of([heat.shape[axis] for axis in plane], mode="bilinear", antialias=True)
        fit = Prepare(resize, dtype=None, layout=tuple("HWC" if plane[0] < plane[1] else "WHC"))
        reading = ReadOptions(
            palette="expand",
            ignore_orientation=self.reading.ignore_orientation,
            max_memory=self.reading.max_memory,
        )
        with (
            naming_file_in_errors(f"--overlay {input_name(self.path)}"),
            open_single(self.path, reading, note) as input,
        ):
            if not set(picture_names(input.spec)) <= set("HWC"):
                raise ShapeError(
                    f"it has shape {input.spec.shape}, which is not that of one picture"
                )
            resources = Resources(threads=self.reading.threads, max_memory=self.reading.max_memory)
            bound = bind(fit, input.spec, Context())
            photo = read(input.then(*bound.reading, *bound.steps), resources)
        top = white(photo.dtype, input.spec.bits)
        frames = tuple(axis for axis in range(len(heat.shape) - 1) if axis not in plane)
        photo = np.broadcast_to(np.expand_dims(photo, frames), (*heat.shape[:-1], 3))
        opacity = DEFAULT_OPACITY if self.opacity is None else self.opacity
        return Overlay(
            axis=-1,
            channels=3,
            in_channels=heat.shape[-1],
            photo=photo,
            photo_white=top,
            opacity=opacity,
        )
