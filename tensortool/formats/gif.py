"""GIF, still or animated. A frame of up to 256 colours is written exactly."""

import functools
import re
import struct
from typing import Any, NamedTuple

import numpy as np
from PIL import GifImagePlugin, Image

from tensortool.core.resources import Loss, Note, check_memory
from tensortool.core.spec import Array, ArraySpec, Metadata
from tensortool.formats import animation, pillow
from tensortool.formats.format import Abilities, Format, Holds, ReadOptions, WriteOptions
from tensortool.formats.metadata import Fates
from tensortool.formats.picture import (
    ASPECT,
    Encoded,
    Header,
    PictureFormat,
    chosen_frames,
    picture_spec,
    tagged,
    tolerate,
)
from tensortool.steps import color as palette

_TRAILER = b";"
_BLOCK = re.compile(rb"[!,;]")  # an extension, a frame or the trailer
_SCREEN, _FRAME = struct.Struct("<6xHHB2x"), struct.Struct("<4HB")
_TICK = 10  # milliseconds
_MAX_COUNT = 0xFFFF
_CLEAR_AFTER = 2  # the disposal that keeps a frame from showing through the next
_DISPOSALS = {_CLEAR_AFTER: animation.CLEAR, 3: animation.RESTORE, 4: animation.RESTORE}
_CONTROL = struct.Struct("<BHB")  # flags, delay and the transparent index
_CONTROL_LABEL, _COMMENT_LABEL = b"\xf9", b"\xfe"
_LOOP_NAMES = (b"NETSCAPE2.0", b"ANIMEXTS1.0")
# Applications' extensions, by their names. ImageMagick's gives a gamma that no viewer applies.
FATES = Fates("gif", "extension", stale=["ImageMagick"])
_APPLICATION_LABEL = b"\xff"
_ASPECT_AT, _SQUARE = 12, (0, 49)
_HAS_TABLE, _INTERLACED = 0x80, 0x40
_GREYS = bytes(level for level in range(256) for _ in "RGB")

_ABILITIES = Abilities(
    channels=(1, 3, 4),
    palette="one transparent",
    quantizes=True,
    frames="animation",
    animates_any_stack=True,
    holds=Holds.TEXT,
    max_side=65535,
)


class _Stored(NamedTuple):
    """One frame as the file has it."""

    left: int
    top: int
    width: int
    height: int
    is_interlaced: bool
    colors: bytes  # R, G and B of each entry
    transparent: int | None
    duration: float
    disposal: int
    coded: bytes  # the size of a code, and then blocks of LZW

    @property
    def is_grey(self) -> bool:
        """Whether each index is its own level of grey."""
        return _GREYS.startswith(self.colors)

    @property
    def palette(self) -> bytes:
        if self.transparent is None:
            return palette.pack(self.colors)
        colors = self.colors.ljust(3 * self.transparent + 3, b"\0")
        return palette.pack(colors, b"\xff" * self.transparent + b"\0")

    def indices(self, options: ReadOptions, note: Note) -> Array:
        image = Image.new("L", (self.width, self.height), self.transparent or 0)
        try:
            image.frombytes(self.coded[1:], "gif", self.coded[0], self.is_interlaced, -1)
        except ValueError:
            tolerate("its image data is truncated or broken", "GIF", options, note)
        return np.asarray(image)

    def in_color(self, options: ReadOptions, note: Note) -> Array:
        colors = palette.entries(self.palette, 256).view(np.uint32)  # a pixel at a time is faster
        return colors.take(self.indices(options, note)[..., np.newaxis]).view(np.uint8)


class _File:
    """The blocks of a GIF file, taken apart."""

    def __init__(self, data: bytes) -> None:
        self._data, self._position = data, _SCREEN.size
        self.frames: list[_Stored] = []
        self.comments: list[bytes] = []
        self.extensions: dict[str, None] = {}
        self.plays = 1
        self._control = bytes(_CONTROL.size)
        self.width, self.height, flags = _SCREEN.unpack_from(data)
        self._colors = self._color_table(flags) or _GREYS
        while (block := _BLOCK.search(data, self._position)) and block[0] != _TRAILER:
            self._position = block.end()
            if block[0] == b",":
                self._read_frame()
            else:
                self._read_extension()
        self.has_end = block is not None
        self.rest = data[block.end() :] if block else b""

    def _take(self, count: int) -> bytes:
        self._position += count
        return self._data[self._position - count : self._position]

    def _color_table(self, flags: int) -> bytes:
        return self._take(6 << (flags & 7)) if flags & _HAS_TABLE else b""

    def _sub_blocks(self) -> list[bytes]:
        blocks = []
        while size := int.from_bytes(self._take(1)):
            blocks.append(self._take(size))
        return blocks

    def _read_extension(self) -> None:
        label, blocks = self._take(1), self._sub_blocks() or [b""]
        if label == _CONTROL_LABEL:
            self._control = blocks[0].ljust(_CONTROL.size, b"\0")
        elif label == _COMMENT_LABEL:
            self.comments.append(b"".join(blocks))
        elif label != _APPLICATION_LABEL:
            self.extensions[f"0x{label.hex()}"] = None
        elif blocks[0] not in _LOOP_NAMES:
            self.extensions[blocks[0].decode("latin1")] = None
        elif (loop := b"".join(blocks[1:2])).startswith(b"\1"):
            repeats = int.from_bytes(loop[1:3], "little")
            self.plays = repeats and repeats + 1

    def _read_frame(self) -> None:
        header = self._take(_FRAME.size).ljust(_FRAME.size, b"\0")
        left, top, width, height, flags = _FRAME.unpack(header)
        colors, start = self._color_table(flags) or self._colors, self._position
        if not self._take(1):
            return
        self._sub_blocks()
        control, ticks, key = _CONTROL.unpack_from(self._control)
        self._control = bytes(_CONTROL.size)
        if not self.frames:  # browsers make room for the first frame
            self.width, self.height = max(self.width, left + width), max(self.height, top + height)
        frame = _Stored(
            left,
            top,
            width,
            height,
            is_interlaced=bool(flags & _INTERLACED),
            colors=colors,
            transparent=key if control & 1 else None,
            duration=float(ticks * _TICK),
            disposal=_DISPOSALS.get(control >> 2 & 7, animation.KEEP),
            coded=self._data[start : self._position],
        )
        self.frames.append(frame)


def header(data: bytes, options: ReadOptions, note: Note) -> Header:
    file = _File(data)
    if not file.frames:
        raise ValueError("it has no picture")
    chosen, is_still = chosen_frames(len(file.frames), options.frame), len(file.frames) == 1
    if not file.has_end and is_still and file.plays == 1:  # a cut inside a frame fails in decoding
        note("a GIF file does not end with its end marker, so later frames may be missing")
    elif not file.has_end and options.frame is None:
        tolerate("it is truncated", "GIF", options, note)
    picture = _still(file, options, note) if is_still else _animation(file, chosen, options, note)
    spec = FATES.account(picture.spec, file.extensions, options)
    if data[_ASPECT_AT] not in _SQUARE:
        spec = spec.leaving_out(ASPECT)
    picture = picture._replace(spec=spec, rest=lambda: file.rest, frame_count=len(file.frames))
    comment = b"\n".join(filter(None, file.comments)).decode(errors="surrogateescape")
    return tagged(picture, Metadata(text=(("Comment", comment),) if comment else ()), options)


def _still(file: _File, options: ReadOptions, note: Note) -> Header:
    (frame,) = file.frames
    has_alpha = frame.is_grey and frame.transparent is not None

    def decode() -> Array:
        indices = np.full((file.height, file.width), frame.transparent or 0, np.uint8)
        area = indices[frame.top :, frame.left :][: frame.height, : frame.width]
        area[...] = frame.indices(options, note)
        if has_alpha:
            return np.dstack([indices, (indices != frame.transparent) * np.uint8(255)])
        return indices

    spec = picture_spec(1, file.height, file.width, 1 + has_alpha)
    return Header(spec if frame.is_grey else spec._replace(palette=frame.palette), decode)


def _animation(file: _File, chosen: range, options: ReadOptions, note: Note) -> Header:
    first = file.frames[0]
    if options.palette == "keep" and not first.is_grey:
        if picture := _as_indices(file, chosen, options, note):
            return picture
        note("the frames of this animated GIF do not share a palette, so they are read as colour")
    picture = _played(file, file.frames, chosen, options, note)
    if first.transparent is not None or not animation.is_opaque(picture):
        return picture
    pixels = picture.decode()
    is_grey = first.is_grey and (pixels[..., 1:3] == pixels[..., :1]).all()
    return animation.with_channels(picture, 1 if is_grey else 3)


def _as_indices(file: _File, chosen: range, options: ReadOptions, note: Note) -> Header | None:
    """Return an animation as indices, or None if no one palette serves all its frames."""
    first, keys = file.frames[0], {each.transparent for each in file.frames}
    if any(each.colors != first.colors for each in file.frames):
        return None
    greys = [each._replace(colors=_GREYS) for each in file.frames]
    picture = _played(file, greys, chosen, options, note)
    if first.transparent is not None and len(keys) == 1:
        pixels = picture.decode()
        pixels[pixels[..., -1] == 0] = first.transparent
    elif first.transparent is not None or not animation.is_opaque(picture):
        return None
    picture = animation.with_channels(picture, 1)
    return picture._replace(spec=picture.spec._replace(palette=first.palette))


def _played(
    file: _File, stored: list[_Stored], chosen: range, options: ReadOptions, note: Note
) -> Header:
    """Draw the frames over each other, in RGBA."""
    check_memory("a frame", 4 * file.height * file.width, options.max_memory)
    frames = [
        animation.Frame(
            *(each.width, each.height, each.left, each.top, each.duration, each.disposal),
            blends=number > 0 and each.transparent is not None,
            decode=functools.partial(each.in_color, options, note),
        )
        for number, each in enumerate(stored)
    ]
    canvas = np.zeros((file.height, file.width, 4), np.uint8)
    shown = zip(animation.play(frames, canvas, options), (f.duration for f in frames), strict=True)
    spec = picture_spec(len(chosen), *canvas.shape)._replace(plays=file.plays)
    return animation.stacked(shown, chosen, spec, options)


def encode(frames: Array, spec: ArraySpec, options: WriteOptions, note: Note) -> Encoded:
    """Write frame by frame, because Pillow's `save` renumbers colours and merges equal frames."""
    parts: list[bytes] = []
    for frame, duration in zip(frames, pillow.whole_durations(spec, _TICK), strict=True):
        indices, colors = frame, spec.palette
        if frame.shape[-1] > 1:
            indices, colors = _index(frame, note)
        image = pillow.to_image(indices, colors)
        settings: dict[str, Any] = {"duration": min(duration, _MAX_COUNT * _TICK)}
        if colors is not None and 0 in colors[3::4]:
            settings |= {"transparency": colors[3::4].index(0), "disposal": _CLEAR_AFTER}
        if not parts:
            parts += GifImagePlugin.getheader(image, info=settings | _description(spec))[0]
        elif frame.shape[-1] > 1:
            settings["include_color_table"] = True
        parts += GifImagePlugin.getdata(image, **settings)
    return [b"".join([*parts, _TRAILER])]


def _description(spec: ArraySpec) -> dict[str, Any]:
    text = spec.metadata.text if spec.metadata else ()
    comment = "\n".join(words if key == "Comment" else f"{key}: {words}" for key, words in text)
    settings: dict[str, Any] = {"comment": comment.encode(errors="surrogateescape")}
    if spec.durations is not None and spec.plays != 1:
        # GIF counts the repeats after the first play, and 0 is for ever.
        settings["loop"] = min(max(spec.plays - 1, 0), _MAX_COUNT)
    return settings


def _index(frame: Array, note: Note) -> tuple[Array, bytes]:
    """Return indices and a palette. With alpha, its last entry is the transparent one."""
    rgb = frame[..., :3]
    if frame.shape[-1] == 3:
        return _index_opaque(rgb, 256, note)
    alpha = frame[..., 3:]
    if ((alpha > 0) & (alpha < 255)).any():
        note(Loss("GIF has no partial transparency, so alpha is rounded to all or nothing"))
    hidden = alpha < 128
    some_visible_color = rgb.reshape(-1, 3)[hidden.argmin()]  # so hidden ones take no entries
    indices, colors = _index_opaque(np.where(hidden, some_visible_color, rgb), 255, note)
    return np.where(hidden, np.uint8(len(colors) // 4), indices), colors + bytes(4)


def _index_opaque(rgb: Array, limit: int, note: Note) -> tuple[Array, bytes]:
    image = Image.fromarray(rgb)
    used = image.getcolors(limit)
    if used is None:
        note("GIF holds 256 colours a frame, so the others become the nearest of those")
        reduced = image.quantize(limit)
        colors = bytes(reduced.getpalette() or ())[: 3 * limit]
        return np.asarray(reduced)[..., np.newaxis], palette.pack(colors)
    table = np.array(sorted(color for _, color in used), np.uint8)
    weights = np.array([1 << 16, 1 << 8, 1], np.uint32)
    indices = np.searchsorted(table @ weights, rgb @ weights).astype(np.uint8)
    return indices[..., np.newaxis], palette.pack(table.tobytes())


FORMATS: dict[str, Format] = {
    "gif": PictureFormat("gif", _ABILITIES, header, encode, b"\0" + _TRAILER)
}
