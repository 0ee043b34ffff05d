"""JPEG 2000, in a JP2 file or as a bare codestream. It is lossless unless a quality is given."""

import struct
from collections.abc import Iterator

import imagecodecs
import numpy as np

from tensortool.core.resources import Note
from tensortool.core.spec import CMYK, Array, ArraySpec
from tensortool.formats.images.picture import (
    Abilities,
    Encoded,
    Picture,
    chosen_frames,
    partial_bits,
    picture_spec,
    scale_to_uint8,
)
from tensortool.formats.io.stream import Stream
from tensortool.formats.options import ReadOptions, WriteOptions

_CODESTREAM = Abilities(
    ("uint8", "uint16", "int8", "int16"), bits=range(9, 16), settings=("quality",)
)
ABILITIES = {"j2k": _CODESTREAM, "jp2": _CODESTREAM._replace(colors=(CMYK,), icc_profile=True)}
_CODESTREAM_START = b"\xff\x4f"
_SIZE_SEGMENT = struct.Struct(">8x4I16xHB")  # far corner, near corner, components, first depth
_NAMED_SPACE, _PROFILE = b"\1\0\0", b"\2\0\0"  # how a colr box begins
_SPACES = {12: CMYK, 14: "CIELab"}
_EXIF_UUID = b"JpgTiffExif->JP2"
_LOSSLESS = 100


def open_picture(stream: Stream, options: ReadOptions, note: Note) -> Picture:
    data = stream.read_rest(options.max_memory)
    chosen_frames(1, options.frame)
    view = memoryview(data)
    top = [(b"jp2c", view)] if data.startswith(_CODESTREAM_START) else list(_boxes(view))
    boxes = dict(top)
    boxes |= reversed(list(_boxes(boxes.get(b"jp2h", view[:0]))))  # the first colr box counts
    if b"jp2c" not in boxes:
        raise ValueError("it has no codestream")
    right, bottom, left, upper, channels, depth = _SIZE_SEGMENT.unpack_from(boxes[b"jp2c"])
    if b"pclr" in boxes:  # OpenJPEG applies the palette
        channels, depth = boxes[b"pclr"][2:4]
    signed, bits = depth >= 0x80, (depth & 0x7F) + 1
    dtype = np.dtype(f"{'i' if signed else 'u'}{1 if bits <= 8 else 2 if bits <= 16 else 4}")

    def decode() -> Array:
        pixels: Array = imagecodecs.jpeg2k_decode(data, planar=False)
        return scale_to_uint8(pixels, (1 << bits) - 1) if bits < 8 and not signed else pixels

    spec = picture_spec(1, bottom - upper, right - left, channels, dtype)
    color, profile = _color(bytes(boxes.get(b"colr", b"")))
    used = None if signed else partial_bits(bits)
    spec = spec._replace(color=color, bits=used, icc_profile=profile)
    return Picture(spec, decode, _orientation(top))


def encode(frames: Array, spec: ArraySpec, options: WriteOptions, note: Note) -> Encoded:
    is_lossless = options.quality in (None, _LOSSLESS)
    data = imagecodecs.jpeg2k_encode(
        np.ascontiguousarray(frames[0]),
        None if is_lossless else 20 + (options.quality or 0) // 3,  # the PSNR to reach, in dB
        codecformat=options.format,
        colorspace=spec.color or ("GRAY" if frames.shape[-1] < 3 else "SRGB"),
        planar=False,
        bitspersample=spec.bits,
        reversible=is_lossless,
    )
    return [_with_profile(data, spec.icc_profile) if spec.icc_profile else data]


def _boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    while len(data) >= 8:
        size, kind = struct.unpack_from(">I4s", data)
        start = 16 if size == 1 else 8
        size = int.from_bytes(data[8:16]) if size == 1 else size or len(data)
        yield kind, data[start:size]
        data = data[max(size, start) :]


def _box(kind: bytes, content: bytes | memoryview) -> bytes:
    return struct.pack(">I4s", 8 + len(content), kind) + content


def _color(colr: bytes) -> tuple[str | None, bytes | None]:
    """Return the colour model and the ICC profile."""
    if colr[:1] in (b"", _NAMED_SPACE[:1]):
        return _SPACES.get(int.from_bytes(colr[3:7])), None
    profile = colr[3:]
    return CMYK if profile[16:20] == b"CMYK" else None, profile


def _with_profile(data: bytes | bytearray, profile: bytes) -> bytes:
    boxes: dict[bytes, bytes | memoryview] = dict(_boxes(memoryview(data)))
    header = dict(_boxes(memoryview(boxes[b"jp2h"])))
    header[b"colr"] = memoryview(_PROFILE + profile)
    boxes[b"jp2h"] = b"".join(_box(kind, content) for kind, content in header.items())
    return b"".join(_box(kind, content) for kind, content in boxes.items())


def _orientation(boxes: list[tuple[bytes, memoryview]]) -> int:
    for kind, content in boxes:
        if kind == b"uuid" and content[: len(_EXIF_UUID)] == _EXIF_UUID:
            from tensortool.formats.images.pillow import orientation_in

            return orientation_in(bytes(content[len(_EXIF_UUID) :]))
    return 1
