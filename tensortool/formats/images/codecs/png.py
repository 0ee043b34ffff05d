"""PNG and animated PNG, decoded by libpng, which keeps 16 bits where Pillow does not."""

from itertools import islice

import imagecodecs
import numpy as np

from tensortool.core.resources import Note
from tensortool.core.spec import Array
from tensortool.formats.images import palette
from tensortool.formats.images.codecs import png_chunks as png
from tensortool.formats.images.codecs.png_frames import Frame, find_frames, play
from tensortool.formats.images.codecs.png_tags import read_tags
from tensortool.formats.images.codecs.png_writing import encode as encode
from tensortool.formats.images.picture import (
    UINT8,
    UINT16,
    Abilities,
    Picture,
    chosen_frames,
    picture_spec,
    read_one_picture,
    tolerate,
)
from tensortool.formats.io.stream import Stream
from tensortool.formats.meaning import TAGS, Meaning
from tensortool.formats.options import ReadOptions

ABILITIES = {
    "png": Abilities(
        ("uint8", "uint16"),
        palette="any",
        frames="animation",
        meaning=Meaning.RESOLUTION | TAGS,
        settings=("compression",),
    )
}
_DEPTHS = {png.GREY: (1, 2, 4, 8, 16), png.INDEXED: (1, 2, 4, 8)}  # the other types: 8 and 16
# Some of imagecodecs' messages are read from freed memory, and so are not even text.
_DECODING_ERRORS = (imagecodecs.PngError, UnicodeDecodeError)
_MAX_SIDE = 1_000_000  # libpng's own limit, which imagecodecs does not lift


def open_picture(stream: Stream, options: ReadOptions, note: Note) -> Picture:
    data = read_one_picture(stream, b"IEND\xaeB`\x82" + png.SIGNATURE, options, note)
    file = _File(data, options, note)
    chosen = chosen_frames(len(file.frames) or 1, options.frame)
    spec = picture_spec(len(chosen), file.height, file.width, file.channels, file.dtype)
    if file.palette is not None:
        spec = spec._replace(palette=file.palette)
    if len(chosen) > 1:
        durations = tuple(frame.duration for frame in file.frames)
        spec = spec._replace(durations=durations, plays=file.plays)
    picture = Picture(spec, lambda: file.decode(chosen))
    return read_tags(picture, file.chunks, options, note) if file.has_tags else picture


class _File:
    def __init__(self, data: bytes, options: ReadOptions, note: Note) -> None:
        self._data, self._options, self._note = data, options, note
        self.chunks, damaged, self._has_end = png.split(data)
        self._named = dict(self.chunks)
        self.has_tags = not png.PIXEL_KINDS.issuperset(self._named)
        if not (self._has_end or b"IDAT" in self._named):
            raise ValueError("it is truncated")
        for kind in damaged:
            name = ascii(kind)[1:]
            if kind in png.PIXEL_KINDS:
                self._tolerate(f"its {name} chunk fails its checksum")
            else:
                note(f"the {name} chunk of a PNG file fails its checksum, so it is dropped")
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
        if color_type == png.INDEXED and self._frames_keep_indices():
            if b"PLTE" not in self._named:
                raise ValueError("it lacks its palette")
            self.palette = palette.pack(
                *(bytes(self._named.get(k, b"")) for k in (b"PLTE", b"tRNS"))
            )
        elif color_type in (png.GREY, png.RGB, png.INDEXED):
            self.channels = (1 if color_type == png.GREY else 3) + (b"tRNS" in self._named)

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
        shown = play(self.frames, canvas, lambda f: self._decode_part(f.width, f.height, f.data))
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
        pixels = np.zeros(picture_spec(1, height, width, self.channels).shape, self.dtype)
        try:
            imagecodecs.png_decode(file, out=pixels)
        except _DECODING_ERRORS:
            self._tolerate("its image data is broken" if self._has_end else "it is truncated")
        return pixels >> (8 - self._depth) if as_indices else pixels

    def _tolerate(self, damage: str) -> None:
        tolerate(damage, "PNG", self._options, self._note)

    def _animation(self) -> tuple[list[Frame], int]:
        if b"acTL" not in self._named:
            return [], 0
        frames = find_frames(self.chunks)
        declared, plays = png.ANIMATION.unpack(self._named[b"acTL"])
        if declared != len(frames):
            self._tolerate(f"it declares {declared} frames, but holds {len(frames)}")
        return frames, plays

    def _frames_keep_indices(self) -> bool:
        """Tell whether frames only overwrite each other. Clearing and blending make new colours."""
        has_alpha = b"tRNS" in self._named
        return not any(frame.disposal or (frame.blends and has_alpha) for frame in self.frames)
