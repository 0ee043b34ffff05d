"""PBM, PGM, PPM and PFM: a line of text, then the bare samples, which NumPy reads.

Pillow narrows 16-bit colour, rescales 10-bit and 12-bit grey, and cannot open a colour PFM.
"""

import re
from typing import Any

import numpy as np

from tensortool.errors import FormatError
from tensortool.formats.images.picture import (
    UINT8,
    UINT16,
    Abilities,
    Encoded,
    Picture,
    chosen_frames,
    layout,
    partial_bits,
    scale_to_uint8,
)
from tensortool.formats.metadata import Metadata
from tensortool.formats.options import Note, ReadOptions, WriteOptions
from tensortool.formats.source import Array
from tensortool.formats.stream import Stream

_INTEGERS = Abilities(("uint8", "uint16"), channels=(1, 3), bits=range(9, 16))
ABILITIES = {
    "pnm": _INTEGERS,
    "pbm": Abilities(channels=(1,)),
    "pgm": _INTEGERS._replace(channels=(1,)),
    "ppm": _INTEGERS._replace(channels=(3,)),
    "pfm": Abilities(("float32",), channels=(1, 3)),
}
_COMMENT = rb"#[^\r\n]*+"
_FIELD = rb"(?:\s|" + _COMMENT + rb")++([-+.\w]++)"
_BITMAP_HEADER = re.compile(rb"\s*+P([14])" + _FIELD * 2 + rb"()\s")
_HEADER = re.compile(rb"\s*+P([2356Ff])" + _FIELD * 3 + rb"\s")
_BLANK = re.compile(rb"[\s\0]*+\Z")


class _Frame:
    """One header and its samples. Several may follow each other."""

    def __init__(self, data: bytes, position: int) -> None:
        header = _HEADER.match(data, position) or _BITMAP_HEADER.match(data, position)
        if header is None:
            raise ValueError(
                "it has data that its header does not account for"
                if position
                else "its header cannot be read"
            )
        self._kind = header[1].decode()
        self.shape = (int(header[3]), int(header[2]), 3 if self._kind in "36F" else 1)
        self.maximum = 0 if self._kind in "Ff" else int(header[4] or 1)
        if min(self.shape) < 1 or not (self._kind in "Ff" or 0 < self.maximum < 1 << 16):
            raise ValueError("its header holds a number that is out of range")
        self.dtype: np.dtype[Any] = UINT8 if self.maximum < 256 else UINT16
        order: Any = ">"
        if self._kind in "Ff":
            self.dtype, order = np.dtype(np.float32), "<" if float(header[4]) < 0 else ">"
        self._stored_dtype = self.dtype.newbyteorder(order)
        self.end = len(data) if self._kind in "123" else header.end() + self._binary_size()
        if self.end > len(data):
            raise ValueError("it is truncated")
        start = header.end()
        if (
            header[0].endswith(b"\r")
            and data[start : start + 1] == b"\n"
            and self.end + 1 == len(data)
        ):
            start, self.end = start + 1, self.end + 1  # a header with Windows line ends
        self._samples = memoryview(data)[start : self.end]

    def decode(self) -> Array:
        samples = self._parse_text() if self._kind in "123" else self._view_binary()
        if self._kind in "Ff":
            return samples[::-1].astype(self.dtype)  # rows run upwards
        if samples.min() < 0 or samples.max() > self.maximum:
            raise ValueError(f"it holds values outside its own range, 0 to {self.maximum}")
        samples = samples.astype(self.dtype, copy=False)
        if self._kind in "14":
            samples = 1 - samples  # 1 is ink
        return scale_to_uint8(samples, self.maximum) if self.maximum < 255 else samples

    def _binary_size(self) -> int:
        height, width, channels = self.shape
        return height * (
            (width + 7) // 8 if self._kind == "4" else width * channels * self.dtype.itemsize
        )

    def _view_binary(self) -> Array:
        rows = np.frombuffer(self._samples, self._stored_dtype).reshape(self.shape[0], -1)
        if self._kind == "4":
            rows = np.unpackbits(rows, axis=1, count=self.shape[1])
        return rows.reshape(self.shape)

    def _parse_text(self) -> Array:
        text = re.sub(_COMMENT, b"", self._samples).decode("ascii")
        if self._kind == "1":  # its digits need no spaces between them
            text = " ".join(text)
        samples = np.fromstring(text, np.int64, sep=" ")
        if samples.size != np.prod(self.shape):
            raise ValueError(f"it holds {samples.size} values, which do not fill {self.shape}")
        return samples.reshape(self.shape)


def open_picture(stream: Stream, options: ReadOptions, note: Note) -> Picture:
    data = stream.read_rest(options.max_memory)
    found = [_Frame(data, 0)]
    while not _BLANK.match(data, found[-1].end):
        found.append(_Frame(data, found[-1].end))
    frames = [found[number] for number in chosen_frames(len(found), options.frame)]
    first = frames[0]
    if any((frame.shape, frame.maximum) != (first.shape, first.maximum) for frame in frames):
        raise FormatError("its pictures differ in size or type", hint="pick one with --frame")

    def decode() -> Array:
        return np.stack([frame.decode() for frame in frames]) if frames[1:] else first.decode()

    shape, axes = layout(len(frames), *first.shape)
    metadata = Metadata(axes=axes, bits=partial_bits(first.maximum.bit_length()))
    return Picture(shape, first.dtype, metadata, decode)


def encode(frames: Array, metadata: Metadata, options: WriteOptions, note: Note) -> Encoded:
    pixels = frames[0]
    height, width, channels = pixels.shape
    if options.format == "pbm":
        if ((pixels > 0) & (pixels < 255)).any():
            raise FormatError("PBM holds only 0 and 255", hint="write .pgm or .png")
        kind, last_line, samples = "4", "", np.packbits(pixels[..., 0] == 0, axis=1)
    elif options.format == "pfm":
        kind, last_line = "f" if channels == 1 else "F", "-1.0\n"
        samples = np.ascontiguousarray(pixels[::-1], "<f4")
    else:
        kind = "5" if channels == 1 else "6"
        last_line = f"{(1 << (metadata.bits or 8 * pixels.itemsize)) - 1}\n"
        samples = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">"))
    header = f"P{kind}\n{width} {height}\n{last_line}".encode()
    return [header, samples.reshape(-1).view(np.uint8).data]
