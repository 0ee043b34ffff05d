"""Seeing an array of any rank as a picture."""

from typing import NamedTuple

import numpy as np

from tensortool.core.axes import MOST_CHANNELS, Names
from tensortool.core.boxes import Box, Shape
from tensortool.core.nodata import is_missing
from tensortool.core.resources import ignore
from tensortool.core.spec import PREMULTIPLIED, Array, ArraySpec, nodata_of
from tensortool.steps import color
from tensortool.steps.draw import Colormap, Normalize, has_nodata
from tensortool.steps.nodata import without_mask
from tensortool.steps.values import ChangeDepth, convert, white

# A height and a width, in pixels.
Room = tuple[int, int]

# A thumbnail's pixel is the mean of this many samples along each side.
SAMPLES_PER_PIXEL = 4
# What shows through where a thumbnail is transparent.
BACKGROUND = 128


class PictureAxes(NamedTuple):
    """The axes to show as rows, columns and channels. None where the array has no such axis."""

    rows: int | None
    columns: int | None
    channels: int | None


def picture_axes(shape: Shape, names: Names | None) -> PictureAxes:
    """Choose the axes to show by the names H, W and C, or else by where a short axis is."""
    rank = len(shape)
    if names and "H" in names and "W" in names:
        channels = names.index("C") if "C" in names else None
        return PictureAxes(names.index("H"), names.index("W"), channels)
    if rank < 2:
        return PictureAxes(None, 0 if rank else None, None)
    if rank > 2 and shape[-1] <= MOST_CHANNELS < min(shape[-3:-1]):
        return PictureAxes(rank - 3, rank - 2, rank - 1)
    return PictureAxes(rank - 2, rank - 1, rank - 3 if rank > 2 and shape[-3] == 3 else None)


def project(array: Array, names: Names | None) -> Array:
    """Return the greatest error behind each pixel, over channels and every other axis."""
    rows, columns, _ = picture_axes(array.shape, names)
    shown = [axis for axis in (rows, columns) if axis is not None]
    arranged = np.moveaxis(array, shown, range(len(shown)))
    return np.atleast_2d(arranged.max(axis=tuple(range(len(shown), array.ndim)), initial=0))


class Thumbnail:
    """A small picture of a non-empty array, sampled from its boxes as they are read."""

    def __init__(self, spec: ArraySpec, is_image: bool, room: Room) -> None:
        self._palette, self._is_image, shape = spec.palette, is_image, spec.shape
        self._nodata, self._dtype = nodata_of(spec), (without_mask(spec) or spec).dtype
        self._bits = spec.bits
        rows, columns, channels = picture_axes(shape, spec.names)
        is_colour = spec.color in (None, PREMULTIPLIED)
        if channels is not None and (shape[channels] > MOST_CHANNELS or not is_colour):
            channels = None
        height, width = (1 if axis is None else shape[axis] for axis in (rows, columns))
        zoom = min(room[0] / height, room[1] / width)
        self._size = max(round(height * zoom), 1), max(round(width * zoom), 1)
        # The position shown along each axis, or None where the whole axis is.
        self.plane = tuple(
            None if axis in (rows, columns, channels) else length // 2
            for axis, length in enumerate(shape)
        )
        self._axes = rows, columns, channels
        # The positions to keep: of the rows, the columns and the channels.
        self._wanted = (
            _spread(height, self._size[0]),
            _spread(width, self._size[1]),
            np.arange(1 if channels is None else shape[channels]),
        )
        self._samples = np.empty([len(each) for each in self._wanted], spec.dtype)

    def add(self, box: Box, values: Array) -> None:
        index: list[int | Array] = []
        for position, side in zip(self.plane, box, strict=True):
            if position is not None and not side.start <= position < side.stop:
                return
            index.append((position or 0) - side.start)
        place = []
        for number, (axis, wanted) in enumerate(zip(self._axes, self._wanted, strict=True)):
            side = slice(0, 1) if axis is None else box[axis]
            place.append(slice(*wanted.searchsorted([side.start, side.stop])))
            if axis is not None:
                index[axis] = (wanted[place[-1]] - side.start).reshape(-1, *(1,) * (2 - number))
        self._samples[tuple(place)] = values[tuple(index)]

    def draw(self) -> Array:
        """Return 8-bit RGB rows: the picture, or a heat map of one channel of other numbers."""
        samples = self._samples
        colors = self._colors(np.abs(samples) if samples.dtype.kind == "c" else samples)
        if self._nodata is not None and colors.shape[-1] in (1, 3):
            is_nodata = is_missing(samples, self._nodata).all(axis=-1, keepdims=True)
            colors = np.where(is_nodata, BACKGROUND, colors)
        if colors.shape[-1] in (2, 4):
            opacity = colors[..., -1:] / 255
            colors = colors[..., :-1] * opacity + BACKGROUND * (1 - opacity)
        height, width = self._size
        pixels = colors.reshape(height, SAMPLES_PER_PIXEL, width, SAMPLES_PER_PIXEL, -1)
        return np.broadcast_to(pixels.mean(axis=(1, 3)).round(), (height, width, 3)).astype("u1")

    def _colors(self, samples: Array) -> Array:
        channels = samples.shape[-1]
        if self._palette is not None:
            return color.entries(self._palette).take(samples[..., 0], axis=0, mode="clip")
        uint8 = np.dtype(np.uint8)
        if self._dtype == uint8 and (channels > 2 or self._is_image):
            return convert(samples, uint8)
        if self._bits and channels > 1:
            return ChangeDepth(white(self._dtype, self._bits), 8).apply(samples, ignore)
        if self._nodata is not None:
            samples = np.where(is_missing(samples, self._nodata), np.nan, samples)
        samples = samples[..., :3] if channels > 2 else samples[..., 0]
        scale = Normalize(_range_without_outliers(samples), uint8)
        step = scale if channels > 2 else Colormap.of("viridis", scale, has_nodata(samples))
        return step.apply(samples, ignore)


def _range_without_outliers(samples: Array) -> tuple[float, float]:
    """Leave out the outer 1% at each end, if that would make all the rest look one colour."""
    finite = np.sort(samples[np.isfinite(samples)])
    if not finite.size:
        return 0, 0
    outliers = finite.size // 100
    least, low, high, greatest = (float(finite[at]) for at in (0, outliers, -1 - outliers, -1))
    return (low, high) if 0 < 4 * (high - low) < greatest - least else (least, greatest)


def _spread(length: int, pixels: int) -> Array:
    """Return evenly spaced positions along an axis."""
    count = pixels * SAMPLES_PER_PIXEL
    return ((np.arange(count) + 0.5) * (length / count)).astype(np.int64)
