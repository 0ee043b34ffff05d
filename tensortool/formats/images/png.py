"""PNG and animated PNG, decoded by libpng, which keeps 16 bits where Pillow does not."""

import zlib
from dataclasses import replace

import imagecodecs

from tensortool.formats.images import palette
from tensortool.formats.images import png_chunks as png
from tensortool.formats.images.picture import (
    UINT8,
    UINT16,
    Abilities,
    Picture,
    chosen_frames,
    layout,
)
from tensortool.formats.images.png_writing import encode as encode
from tensortool.formats.metadata import Metadata
from tensortool.formats.options import Note, ReadOptions, check_memory
from tensortool.formats.source import Array
from tensortool.formats.stream import Stream

ABILITIES = {
    "png": Abilities(("uint8", "uint16"), palette="any", frames="animation", icc_profile=True)
}
_DEPTHS = {png.GREY: (1, 2, 4, 8, 16), png.INDEXED: (1, 2, 4, 8)}  # the other types: 8 and 16
_PIXEL_CHUNKS = (b"acTL", b"fcTL", b"IDAT", b"fdAT")
_TEXT_EXIF = b"Raw profile type exif\0"  # ImageMagick's way, from before the eXIf chunk
_MAX_INFLATED = 1 << 26


def open_picture(stream: Stream, options: ReadOptions, note: Note) -> Picture:
    file = _File(stream.read_rest(options.max_memory))
    frames = chosen_frames(len(file.controls) or 1, options.frame)
    shape, axes = layout(len(frames), file.height, file.width, file.channels)

    def decode() -> Array:
        if not file.controls:
            return file.decode()
        # A frame is drawn over those before it, so even one of them takes the memory of all.
        size = file.height * file.width * file.channels * file.dtype.itemsize
        check_memory("the animation", size * len(file.controls), options.max_memory)
        hidden = 1 if file.has_hidden_frame() else 0
        stack = file.decode().reshape(-1, file.height, file.width, file.channels)
        return stack[hidden + frames.start : hidden + frames.stop]

    metadata = Metadata(axes=axes, palette=file.palette, icc_profile=file.icc_profile())
    if len(frames) > 1:
        _, plays = png.ANIMATION.unpack(file.named[b"acTL"])
        durations = tuple(1000 * top / (bottom or 100) for *_, top, bottom, _, _ in file.controls)
        metadata = replace(metadata, durations=durations, plays=plays)
    return Picture(shape, file.dtype, metadata, decode, file.orientation())


class _File:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._chunks = list(png.split(data))
        self.named = dict(self._chunks)
        if b"IDAT" not in self.named or self._chunks[0][0] != b"IHDR":
            raise ValueError("it lacks its header or its pixels")
        self._header = png.HEADER.unpack(self.named[b"IHDR"])
        self.width, self.height, self._depth, color_type = self._header[:4]
        if color_type not in png.CHANNELS or self._depth not in _DEPTHS.get(color_type, (8, 16)):
            raise ValueError(f"there is no colour type {color_type} of {self._depth} bits")
        self.dtype = UINT16 if self._depth == 16 else UINT8
        self.controls = self._frame_controls()
        self.palette = None
        self.channels = png.CHANNELS[color_type]
        if color_type == png.INDEXED and self._frames_keep_indices():
            if b"PLTE" not in self.named:
                raise ValueError("it lacks its palette")
            self.palette = palette.pack(
                *(bytes(self.named.get(k, b"")) for k in (b"PLTE", b"tRNS"))
            )
        elif color_type in (png.GREY, png.RGB, png.INDEXED):
            self.channels = (1 if color_type == png.GREY else 3) + (b"tRNS" in self.named)

    def decode(self) -> Array:
        codec = imagecodecs.apng_decode if self.controls else imagecodecs.png_decode
        if self.palette is None:
            return codec(self._data)
        # libpng always applies a palette, so the indices are shown to it as levels of grey.
        header = png.HEADER.pack(*self._header[:3], png.GREY, *self._header[4:])
        pixels = [chunk for chunk in self._chunks if chunk[0] in _PIXEL_CHUNKS]
        indices: Array = codec(png.join([(b"IHDR", header), *pixels]))
        indices >>= 8 - self._depth
        return indices

    def has_hidden_frame(self) -> bool:
        """Tell whether the still picture, for viewers that do not animate, is an extra one."""
        kinds = [kind for kind, _ in self._chunks]
        return kinds.index(b"IDAT") < kinds.index(b"fcTL")

    def icc_profile(self) -> bytes | None:
        return _inflate_after_keyword(self.named[b"iCCP"]) if b"iCCP" in self.named else None

    def orientation(self) -> int:
        exif = bytes(self.named.get(b"eXIf", b"")) or self._text_exif()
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
                return bytes.fromhex(b"".join((text or b"").split()[2:]).decode())
        return b""

    def _frame_controls(self) -> list[tuple[int, ...]]:
        if b"acTL" not in self.named:
            return []
        controls = [png.FRAME.unpack(content) for kind, content in self._chunks if kind == b"fcTL"]
        declared, _ = png.ANIMATION.unpack(self.named[b"acTL"])
        if declared != len(controls):
            raise ValueError(f"it declares {declared} frames, but holds {len(controls)}")
        return controls

    def _frames_keep_indices(self) -> bool:
        """Tell whether frames only overwrite each other. Clearing and blending make new colours."""
        return not any(
            disposal or (blending and b"tRNS" in self.named)
            for *_, disposal, blending in self.controls
        )


def _inflate_after_keyword(content: memoryview) -> bytes | None:
    compressed = bytes(content).partition(b"\0")[2][1:]
    inflater = zlib.decompressobj()
    inflated = inflater.decompress(compressed, _MAX_INFLATED)
    return inflated if inflater.eof else None
