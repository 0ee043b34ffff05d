"""From a stored picture of any format to a source: upright, with its palette kept or applied."""

import numpy as np

from tensortool.core.resources import Note
from tensortool.core.spec import Array
from tensortool.formats.images import palette
from tensortool.formats.images.picture import UINT8, Picture
from tensortool.formats.io.stream import Stream
from tensortool.formats.options import ReadOptions
from tensortool.formats.registry import Format
from tensortool.formats.source import Source, library_errors

# For each EXIF orientation: whether to swap the two axes, and then which of them to reverse.
_TURNS = {
    2: (False, "W"),
    3: (False, "HW"),
    4: (False, "H"),
    5: (True, ""),
    6: (True, "W"),
    7: (True, "HW"),
    8: (True, "H"),
}
_STRIP = 256  # columns, which stay in the cache


def image_source(format: Format, stream: Stream, options: ReadOptions, note: Note) -> Source:
    failure = f"the {format.name.upper()} file is damaged or unsupported"
    codec = format.load()
    with library_errors(failure):
        stored: Picture = codec.open_picture(stream, options, note)
        if min(stored.shape, default=1) < 1:  # this also trips over a length that is no number
            raise ValueError("it has no pixels")
    picture = stored._replace(decode=lambda: _decode(stored))
    if stored.orientation in _TURNS and not options.ignore_orientation:
        picture = _upright(picture)
    if picture.metadata.palette is not None and not _keeps_palette(options, note):
        picture = _expanded(picture, picture.metadata.palette)

    def load() -> Array:
        with library_errors(failure):
            return picture.decode()

    metadata = picture.metadata._replace(format=format.name)
    return Source(picture.shape, picture.dtype, metadata, load, options.max_memory)


def _decode(picture: Picture) -> Array:
    pixels = picture.decode()
    lengths = tuple(length for length in picture.shape if length != 1)
    if pixels.squeeze().shape != lengths or pixels.dtype != picture.dtype:
        raise ValueError(
            f"its header declares {picture.shape} of {picture.dtype}, "
            f"but it holds {pixels.shape} of {pixels.dtype}"
        )
    return pixels.reshape(picture.shape)


def _upright(picture: Picture) -> Picture:
    swap, reverse = _TURNS[picture.orientation]
    axes = picture.metadata.axes
    assert axes is not None
    order = list(range(len(axes)))
    if swap:
        height, width = axes.index("H"), axes.index("W")
        order[height], order[width] = width, height
    steps = tuple(slice(None, None, -1 if name in tuple(reverse) else 1) for name in axes)
    return picture._replace(
        shape=tuple(picture.shape[axis] for axis in order),
        decode=lambda: _packed(picture.decode().transpose(order)[steps], "C" in axes),
    )


def _packed(turned: Array, has_channels: bool) -> Array:
    """Copy into C order, a strip of one channel at a time: five times as fast as a plain copy."""
    packed = np.empty(turned.shape, turned.dtype)
    source, target = (turned, packed) if has_channels else (turned[..., None], packed[..., None])
    for left in range(0, source.shape[-2], _STRIP):
        for channel in range(source.shape[-1]):
            strip = np.s_[..., left : left + _STRIP, channel]
            target[strip] = source[strip]
    return packed


def _keeps_palette(options: ReadOptions, note: Note) -> bool:
    if options.palette is not None:
        return options.palette == "keep"
    if not options.keeps_labels:
        note("the palette is expanded to colour; --palette keep works on the indices instead")
    return options.keeps_labels


def _expanded(picture: Picture, colors: bytes) -> Picture:
    assert picture.metadata.axes is not None
    return Picture(
        (*picture.shape, palette.channels(colors)),
        UINT8,
        picture.metadata._replace(axes=(*picture.metadata.axes, "C"), palette=None, bits=None),
        lambda: palette.expand(picture.decode(), colors),
    )
