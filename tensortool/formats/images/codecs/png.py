"""PNG and animated PNG, decoded by libpng, which keeps 16 bits where Pillow does not."""

import functools
from itertools import islice

import imagecodecs
import numpy as np

from tensortool.core.resources import Loss, Note
from tensortool.core.spec import Array
from tensortool.formats.images import animation, palette, tags
from tensortool.formats.images.codecs import png_chunks as png
from tensortool.formats.images.codecs.png_tags import read_tags
from tensortool.formats.images.codecs.png_writing import encode as encode
from tensortool.formats.images.picture import (
    UINT8,
    UINT16,
    Abilities,
    Picture,
    chosen_frames,
    picture_spec,
    tolerate,
)
from tensortool.formats.io.stream import Stream
from tensortool.formats.meaning import TAGS, Meaning
from tensortool.formats.options import ReadOptions

_MAX_SIDE = 1_000_000  # libpng's own limit, which imagecodecs does not lift
ABILITIES = {
    "png": Abilities(
        ("uint8", "uint16"),
        palette="any",
        frames="animation",
        meaning=Meaning.RESOLUTION | TAGS,
        settings=("compression",),
        max_side=_MAX_SIDE,
    )
}
_DEPTHS = {png.GREY: (1, 2, 4, 8, 16), png.INDEXED: (1, 2, 4, 8)}  # the other types: 8 and 16
# Some of imagecodecs' messages are read from freed memory, and so are not even text.
_DECODING_ERRORS = (imagecodecs.PngError, UnicodeDecodeError)


def open_picture(stream: Stream, options: ReadOptions, note: Note) -> Picture:
    data = stream.read_rest(options.max_memory)
    file = _File(data, options, note)
    chosen = chosen_frames(len(file.frames) or 1, options.frame)
    spec = picture_spec(len(chosen), file.height, file.width, file.channels, file.dtype)
    if file.palette is not None:
        spec = spec._replace(palette=file.palette)
    if len(chosen) > 1:
        durations = tuple(frame.duration for frame in file.frames)
        spec = spec._replace(durations=durations, plays=file.plays)
    if options.in_place and file.has_separate_still:
        spec = tags.leaving_out(spec, tags.OTHER_PICTURES)
    picture = Picture(spec, lambda: file.decode(chosen), rest=file.rest)
    return read_tags(picture, file.chunks, options, note) if file.has_tags else picture


class _File:
    def __init__(self, data: bytes, options: ReadOptions, note: Note) -> None:
        self._data, self._options, self._note = data, options, note
        self.chunks, damaged, self._end = png.split(data)
        self._has_end = self._end is not None
        self._named = dict(self.chunks)
        self.has_tags = not png.PIXEL_KINDS.issuperset(self._named)
        if not (self._has_end or b"IDAT" in self._named):
            raise ValueError("it is truncated")
        for kind in damaged:
            name = ascii(kind)[1:]
            if kind in png.PIXEL_KINDS:
                self._tolerate(f"its {name} chunk fails its checksum")
            else:
                note(Loss(f"the {name} chunk of a PNG file fails its checksum, so it is dropped"))
        if b"IDAT" not in self._named or self.chunks[0][0] != b"IHDR":
            raise ValueError("it lacks its header or its pixels")
        self._header = png.HEADER.unpack(self._named[b"IHDR"])
        self.width, self.height, self._depth, color_type = self._header[:4]
        if color_type not in png.CHANNELS or self._depth not in _DEPTHS.get(color_type, (8, 16)):
            raise ValueError(f"there is no colour type {color_type} of {self._depth} bits")
        self.dtype = UINT16 if self._depth == 16 else UINT8
        self.frames, self.plays = self._animation()
        self.palette = None
        self.channels = png.CHANNELS[color_type]
        has_gaps = bool(self.frames) and animation.shows_background(
            self.frames, self.height, self.width
        )
        if color_type == png.INDEXED and not has_gaps and self._frames_keep_indices():
            if b"PLTE" not in self._named:
                raise ValueError("it lacks its palette")
            self.palette = palette.pack(
                *(bytes(self._named.get(k, b"")) for k in (b"PLTE", b"tRNS"))
            )
        elif color_type in (png.GREY, png.RGB, png.INDEXED):
            self.channels = (1 if color_type == png.GREY else 3) + (b"tRNS" in self._named)
        self._stored_channels = self.channels
        if has_gaps and self.channels in (1, 3):
            self.channels += 1

    @property
    def has_separate_still(self) -> bool:
        """Whether an animation has a picture of its own for programs that cannot play it."""
        kinds = [kind for kind, _ in self.chunks]
        return bool(self.frames) and kinds.index(b"IDAT") < kinds.index(b"fcTL")

    def rest(self) -> bytes:
        return self._data[self._end :] if self._has_end else b""

    def decode(self, chosen: range) -> Array:
        if max(self.width, self.height) > _MAX_SIDE:
            raise ValueError(f"libpng reads at most {_MAX_SIDE} pixels a side")
        pixels = self._decode_frames(chosen) if self.frames else self._decode_still()
        if not (self._has_end or self._options.lenient):
            self._note("a PNG file lacks its end marker, but all its pixels are there")
        return pixels

    def _decode_still(self) -> Array:
        if self.palette is None:
            try:
                return imagecodecs.png_decode(self._data)
            except _DECODING_ERRORS:
                pass  # the fault may lie in a chunk that the pixels do not need
        data = [content for kind, content in self.chunks if kind == b"IDAT"]
        return self._decode_part(self.width, self.height, data)

    def _decode_frames(self, chosen: range) -> Array:
        canvas = np.zeros((self.height, self.width, self.channels), self.dtype)
        shown = animation.play(self.frames, canvas)
        stack = np.empty((len(chosen), *canvas.shape), self.dtype)
        for target, picture in zip(stack, islice(shown, chosen.start, None), strict=False):
            target[...] = picture
        return stack

    def _decode_part(self, width: int, height: int, data: list[memoryview]) -> Array:
        """Hand libpng a file of its own for these pixels.

        It always applies a palette, so indices are shown to it as levels of grey.
        """
        as_indices = self.palette is not None
        color_type = png.GREY if as_indices else self._header[3]
        header = png.HEADER.pack(width, height, self._depth, color_type, *self._header[4:])
        colors = [c for c in self.chunks if c[0] in (b"PLTE", b"tRNS") and not as_indices]
        file = png.join([(b"IHDR", header), *colors, *((b"IDAT", part) for part in data)])
        pixels = np.zeros(picture_spec(1, height, width, self._stored_channels).shape, self.dtype)
        try:
            imagecodecs.png_decode(file, out=pixels)
        except _DECODING_ERRORS:
            self._tolerate("its image data is broken" if self._has_end else "it is truncated")
        return pixels >> (8 - self._depth) if as_indices else pixels

    def _tolerate(self, damage: str) -> None:
        tolerate(damage, "PNG", self._options, self._note)

    def _animation(self) -> tuple[list[animation.Frame], int]:
        if b"acTL" not in self._named:
            return [], 0
        frames = self._find_frames()
        declared, plays = png.ANIMATION.unpack(self._named[b"acTL"])
        if declared != len(frames):
            self._tolerate(f"it declares {declared} frames, but holds {len(frames)}")
        return frames, plays

    def _find_frames(self) -> list[animation.Frame]:
        """Group the chunks by frame. A still picture before the first frame is not one of them."""
        frames = []
        data: list[memoryview] = []
        for kind, content in self.chunks:
            if kind == b"fcTL":
                _, width, height, left, top, ticks, rate, disposal, blends = png.FRAME.unpack(
                    content
                )
                data, duration = [], 1000 * ticks / (rate or 100)
                decode = functools.partial(self._decode_part, width, height, data)
                frames.append(
                    animation.Frame(width, height, left, top, duration, disposal, blends, decode)
                )
            elif kind in (b"IDAT", b"fdAT"):
                data.append(content if kind == b"IDAT" else content[4:])
        return frames

    def _frames_keep_indices(self) -> bool:
        """Tell whether frames only overwrite each other. Clearing and blending make new colours."""
        has_alpha = b"tRNS" in self._named
        return not any(frame.disposal or (frame.blends and has_alpha) for frame in self.frames)
