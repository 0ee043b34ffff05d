"""Arrange an array of any layout as frames, height, width and channels."""

import numpy as np

from tensortool.core.resources import Note
from tensortool.core.spec import Array
from tensortool.errors import ShapeError
from tensortool.formats.metadata import Metadata

MAX_CHANNELS = 4


def arrange(array: Array, metadata: Metadata, note: Note) -> Array:
    """Return a view whose last axes are H, W and C. Any before them hold frames, and are over 1."""
    if array.ndim < 2 or array.size == 0:
        raise ShapeError(
            f"an array of shape {array.shape} is not an image", hint="write it as .npy"
        )
    names = metadata.axes or ()
    channel = _channel_axis(array.shape, metadata, note)
    others = [axis for axis in range(array.ndim) if axis != channel]
    plane = [names.index("H"), names.index("W")] if names_plane(metadata) else others[-2:]
    frames = [axis for axis in others if axis not in plane]
    if channel is None:
        array, channel = array[..., np.newaxis], array.ndim
    array = array.transpose(*frames, *plane, channel)
    return array.squeeze(tuple(axis for axis in range(len(frames)) if array.shape[axis] == 1))


def names_plane(metadata: Metadata) -> bool:
    return {"H", "W"} <= set(metadata.axes or ())


def _channel_axis(shape: tuple[int, ...], metadata: Metadata, note: Note) -> int | None:
    if len(shape) == 2:
        return None
    if metadata.axes and "C" in metadata.axes:
        return metadata.axes.index("C")
    if names_plane(metadata) or metadata.palette is not None:
        return None
    first, last = len(shape) - 3, len(shape) - 1
    if shape[first] <= MAX_CHANNELS:
        if shape[first] > 1 and shape[last] <= MAX_CHANNELS:
            note("the axes are written as C,H,W; --layout HWC puts the channels last")
        return first
    return last if shape[last] <= MAX_CHANNELS else None
