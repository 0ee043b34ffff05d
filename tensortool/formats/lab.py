"""TIFF's Lab keeps signed a and b in unsigned samples, where blending them makes false colours."""

import numpy as np

from tensortool.core.resources import Note
from tensortool.core.spec import Array
from tensortool.errors import FormatError
from tensortool.formats.metadata import OFFSET_LAB
from tensortool.formats.options import ReadOptions
from tensortool.formats.source import Source


def for_blending(source: Source, options: ReadOptions, note: Note) -> Source:
    """Return a Lab source, from a TIFF or from a pipe, with a and b in numerical order."""
    if options.keeps_labels or source.dtype.kind != "u":
        return source
    axes = source.metadata.axes or ()
    if "C" not in axes:
        raise FormatError(
            "it holds Lab colours, but no axis named C says where a and b are",
            hint="keep that name in the commands before, or give them --plain",
        )
    note("Lab's signed a and b are offset by half their range, so that they can be blended")
    return Source(
        source.shape,
        source.dtype,
        source.metadata._replace(color=OFFSET_LAB),
        lambda: toggle_offset(source.read(), axes.index("C")),
        options.max_memory,
    )


def toggle_offset(pixels: Array, channel_axis: int = -1) -> Array:
    """Change a and b from two's complement to offset, or back, by flipping their top bit."""
    toggled = pixels.copy()
    np.moveaxis(toggled, channel_axis, 0)[1:3] ^= 1 << (8 * pixels.itemsize - 1)
    return toggled
