"""GIF, still or animated. A frame of up to 256 colours is written exactly."""

import io
import re
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import GifImagePlugin, Image

from tensortool.core.resources import Note, check_memory
from tensortool.core.spec import Array, ArraySpec
from tensortool.formats.images import palette, pillow
from tensortool.formats.images.picture import Abilities, Encoded, Picture, picture_spec
from tensortool.formats.io.stream import Stream
from tensortool.formats.meaning import Meaning
from tensortool.formats.options import ReadOptions, WriteOptions

ABILITIES = {
    "gif": Abilities(
        channels=(1, 3, 4),
        palette="one transparent",
        frames="animation",
        meaning=Meaning.TEXT,
        max_side=65535,
    )
}
_TRAILER = b";"
_BLOCK = re.compile(rb"[!,;]")  # an extension, a frame or the trailer
_SCREEN, _FRAME = struct.Struct("<6xHHB2x"), struct.Struct("<4HB")
_TICK = 10  # milliseconds
_MAX_COUNT = 0xFFFF
_CLEAR_AFTER = 2  # the disposal that keeps a frame from showing through the next


def open_picture(stream: Stream, options: ReadOptions, note: Note) -> Picture:
    data = stream.read_rest(options.max_memory)
    # Pillow makes room for a frame as soon as it meets one, whatever size the header declares.
    areas = list(_canvas_areas(data))
    check_memory("a frame", max(areas, default=0) * (4 if areas[1:] else 1), options.max_memory)
    image = GifImagePlugin.GifImageFile(io.BytesIO(data))
    if not data.rstrip(b"\0").endswith(_TRAILER):  # a cut inside a frame fails in decoding
        note("a GIF file does not end with its end marker, so later frames may be missing")
    if image.n_frames > 1 and options.palette == "keep":
        note("the frames of an animated GIF need not share a palette, so they are read as colour")
    repeats = image.info.get("loop")
    plays = 1 if repeats is None else repeats and repeats + 1
    if image.n_frames > 1 and image.mode == "L":
        return _grey_if_possible(
            pillow.open_picture(_InColor(io.BytesIO(data)), options, note, plays)
        )
    return pillow.open_picture(image, options, note, plays)


def _canvas_areas(data: bytes) -> Iterator[int]:
    """Yield, for each frame, the pixels of the least canvas that holds it and those before."""
    width, height, flags = _SCREEN.unpack_from(data)
    position = _SCREEN.size + _table_size(flags)
    while (block := _BLOCK.search(data, position)) and block[0] != _TRAILER:
        position = block.end()
        if block[0] == b",":
            if position + _FRAME.size > len(data):
                return
            left, top, frame_width, frame_height, flags = _FRAME.unpack_from(data, position)
            width, height = max(width, left + frame_width), max(height, top + frame_height)
            yield width * height
            position += _FRAME.size + _table_size(flags)
        position += 1  # the size of a code, or the kind of an extension
        while position < len(data) and data[position]:
            position += data[position] + 1


def _table_size(flags: int) -> int:
    return 6 << (flags & 7) if flags & 0x80 else 0


class _InColor(GifImagePlugin.GifImageFile):
    """Reads every frame through its palette, though the first one's is grey.

    Pillow would take all later indices for levels of grey. It has no public switch for that, so a
    test watches that this private method still acts.
    """

    def _is_palette_needed(self, p: bytes) -> bool:
        return True


def _grey_if_possible(animation: Picture) -> Picture:
    pixels = animation.decode()
    if pixels.shape[-1] == 4 or (pixels != pixels[..., :1]).any():
        return animation
    count, height, width, _ = pixels.shape
    grey = picture_spec(count, height, width, 1)
    spec = animation.spec._replace(shape=grey.shape, names=grey.names)
    return animation._replace(spec=spec, decode=lambda: pixels[..., 0])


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
    return {"comment": comment.encode(errors="surrogateescape"), **_looping(spec)}


def _looping(spec: ArraySpec) -> dict[str, int]:
    """Return the loop count. GIF counts the repeats after the first play, and 0 is for ever."""
    if spec.durations is None or spec.plays == 1:
        return {}
    return {"loop": min(max(spec.plays - 1, 0), _MAX_COUNT)}


def _index(frame: Array, note: Note) -> tuple[Array, bytes]:
    """Return indices and a palette. With alpha, its last entry is the transparent one."""
    rgb = frame[..., :3]
    if frame.shape[-1] == 3:
        return _index_opaque(rgb, 256, note)
    alpha = frame[..., 3:]
    if ((alpha > 0) & (alpha < 255)).any():
        note("GIF has no partial transparency, so alpha is rounded to all or nothing")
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
