"""PNG and animated PNG, decoded by libpng, which keeps 16 bits where Pillow does not."""

import contextlib
import zlib
from itertools import islice

import imagecodecs
import numpy as np

from tensortool.core.resources import Note
from tensortool.core.spec import Array
from tensortool.formats.images import palette
from tensortool.formats.images.codecs import png_chunks as png
from tensortool.formats.images.codecs.png_frames import Frame, find_frames, play
from tensortool.formats.images.codecs.png_writing import encode as encode
from tensortool.formats.images.picture import (
    UINT8,
    UINT16,
    Abilities,
    Picture,
    chosen_frames,
    picture_spec,
    read_one_picture,
)
from tensortool.formats.io.stream import Stream
from tensortool.formats.options import ReadOptions

ABILITIES = {
    "png": Abilities(
        ("uint8", "uint16"),
        palette="any",
        frames="animation",
        icc_profile=True,
        settings=("compression",),
    )
}
_DEPTHS = {png.GREY: (1, 2, 4, 8, 16), png.INDEXED: (1, 2, 4, 8)}  # the other types: 8 and 16
_TEXT_EXIF = b"Raw profile type exif\0"  # ImageMagick's way, from before the eXIf chunk
_MAX_INFLATED = 1 << 26
_MAX_SIDE = 1_000_000  # libpng's own limit, which imagecodecs does not lift


def open_picture(stream: Stream, options: ReadOptions, note: Note) -> Picture:
    file = _File(read_one_picture(stream, b"IEND\xaeB`\x82" + png.SIGNATURE, options, note))
    chosen = chosen_frames(len(file.frames) or 1, options.frame)
    spec = picture_spec(len(chosen), file.height, file.width, file.channels, file.dtype)
    spec = spec._replace(palette=file.palette, icc_profile=file.icc_profile(note))
    if len(chosen) > 1:
        durations = tuple(frame.duration for frame in file.frames)
        spec = spec._replace(durations=durations, plays=file.plays)
    return Picture(spec, lambda: file.decode(chosen), file.orientation())


class _File:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._chunks = list(png.split(data))
        self._named = dict(self._chunks)
        if b"IDAT" not in self._named or self._chunks[0][0] != b"IHDR":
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
        if not self.frames and self.palette is None:
            return imagecodecs.png_decode(self._data)
        if not self.frames:
            data = [content for kind, content in self._chunks if kind == b"IDAT"]
            return self._decode_part(self.width, self.height, data)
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
        colors = [c for c in self._chunks if c[0] in (b"PLTE", b"tRNS") and not as_indices]
        file = png.join([(b"IHDR", header), *colors, *((b"IDAT", part) for part in data)])
        pixels: Array = imagecodecs.png_decode(file)
        return pixels >> (8 - self._depth) if as_indices else pixels

    def icc_profile(self, note: Note) -> bytes | None:
        if b"iCCP" not in self._named:
            return None
        profile = _inflate_after_keyword(self._named[b"iCCP"])
        if not profile:
            note("the ICC profile of a PNG file is damaged, so it is dropped")
        return profile or None

    def orientation(self) -> int:
        exif = bytes(self._named.get(b"eXIf", b"")) or self._text_exif()
        if not exif:
            return 1
        from tensortool.formats.images.pillow import orientation_in

        return orientation_in(exif)

    def _text_exif(self) -> bytes:
        for kind, content in self._chunks:
            if kind in (b"tEXt", b"zTXt") and content[: len(_TEXT_EXIF)] == _TEXT_EXIF:
                plain = kind == b"tEXt"
                text = (
                    bytes(content[len(_TEXT_EXIF) :]) if plain else _inflate_after_keyword(content)
                )
                with contextlib.suppress(ValueError):  # damaged EXIF counts as upright
                    return bytes.fromhex(b"".join(text.split()[2:]).decode())
        return b""

    def _animation(self) -> tuple[list[Frame], int]:
        if b"acTL" not in self._named:
            return [], 0
        frames = find_frames(self._chunks)
        declared, plays = png.ANIMATION.unpack(self._named[b"acTL"])
        if declared != len(frames):
            raise ValueError(f"it declares {declared} frames, but holds {len(frames)}")
        return frames, plays

    def _frames_keep_indices(self) -> bool:
        """Tell whether frames only overwrite each other. Clearing and blending make new colours."""
        has_alpha = b"tRNS" in self._named
        return not any(frame.disposal or (frame.blends and has_alpha) for frame in self.frames)


def _inflate_after_keyword(content: memoryview) -> bytes:
    """Return what a chunk holds compressed, or nothing if that is damaged."""
    compressed = bytes(content).partition(b"\0")[2][1:]
    inflater = zlib.decompressobj()
    with contextlib.suppress(zlib.error):
        inflated = inflater.decompress(compressed, _MAX_INFLATED)
    return inflated if inflater.eof else b""
