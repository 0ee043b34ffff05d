"""PBM, PGM, PPM and PFM, through netpbmfile.

Pillow narrows 16-bit colour, rescales 10-bit and 12-bit grey, and cannot open a colour PFM.
netpbmfile keeps every value, but ignores what it does not expect, so it is given one picture at a
time, whose samples have been counted.
"""

import io
import math
import re

import netpbmfile
import numpy as np

from tensortool.core.resources import Note, check_memory
from tensortool.core.spec import Array, ArraySpec
from tensortool.errors import FormatError
from tensortool.formats.fit import UINT8
from tensortool.formats.format import Abilities, Format, ReadOptions, WriteOptions
from tensortool.formats.picture import (
    Encoded,
    Header,
    PictureFormat,
    chosen_frames,
    has_one_bit,
    partial_bits,
    picture_spec,
    tolerate,
    with_one_bit,
)

_INTEGERS = Abilities(dtypes=("uint8", "uint16"), channels=(1, 3), bits=range(9, 16))

_COMMENT = rb"#[^\r\n]*+"
_OPENING = re.compile(rb"\s*+(P[1-6Ff])(?:\s|" + _COMMENT + rb")++")
_BLANK = re.compile(rb"[\s\0]*+\Z")
_HEADER_ROOM = 256  # for the numbers, and any comments between them
_TEXT_KINDS = ("P1", "P2", "P3")
_BITMAP_KINDS = ("P1", "P4")

_ABILITIES = {
    "pnm": _INTEGERS,
    "pbm": Abilities(channels=(1,)),
    "pgm": _INTEGERS._replace(channels=(1,)),
    "ppm": _INTEGERS._replace(channels=(3,)),
    "pfm": Abilities(dtypes=("float32",), channels=(1, 3)),
}


class _Frame:
    """One header and its samples. Several may follow each other."""

    def __init__(self, data: bytes, position: int, options: ReadOptions, note: Note) -> None:
        opening = _OPENING.match(data, position)
        if opening is None:
            raise ValueError("it has data that its header does not account for")
        # netpbmfile trips over opening comments that are long, indented or set apart.
        magic, numbers = opening[1] + b"\n", opening.end()
        file = netpbmfile.NetpbmFile(io.BytesIO(magic + data[numbers : numbers + _HEADER_ROOM]))
        self._kind = file.magicnumber
        self.shape = (file.height, file.width, file.depth)
        self.dtype = UINT8 if self._kind in _BITMAP_KINDS else file.dtype.newbyteorder("=")
        self.maximum, self.scale = file.maxval, abs(file.scale or 1)
        self.white = max(255, (1 << int(self.maximum).bit_length()) - 1)
        self.is_bitmap = self._kind in _BITMAP_KINDS
        if min(self.shape) < 1 or not (self.dtype.kind == "f" or 0 < self.maximum < 1 << 16):
            raise ValueError("its header holds a number that is out of range")
        self._header = file.header.rstrip().encode() + b"\n"
        start = numbers - len(magic) + _header_length(file)
        self.end = len(data) if self._kind in _TEXT_KINDS else start + self._binary_size()
        if self.end > len(data):
            tolerate("it is truncated", "PNM", options, note)
            check_memory("the picture", self.end, options.max_memory)
            data = data.ljust(self.end, b"\0")
        if data[start - 1 : start + 1] == b"\r\n" and self.end + 1 == len(data):
            start, self.end = start + 1, self.end + 1  # a header with Windows line ends
        self.has_comment = b"#" in data[position:start]
        self._samples = memoryview(data)[start : self.end]

    def decode(self) -> Array:
        stored = self._counted_text() if self._kind in _TEXT_KINDS else self._samples
        file = netpbmfile.NetpbmFile(io.BytesIO(self._header + stored))
        file.dataoffset = len(self._header)
        samples = file.asarray().astype(self.dtype, copy=False).reshape(self.shape)
        if self.dtype.kind == "f":
            return samples[::-1]  # rows run upwards
        if samples.max() > self.maximum:
            raise ValueError(f"it holds values outside its own range, 0 to {self.maximum}")
        if self.is_bitmap:
            samples = 1 - samples  # 1 is ink
        if self.maximum == self.white:
            return samples
        levels = np.rint(np.arange(self.maximum + 1) * self.white / self.maximum)
        return levels.astype(self.dtype)[samples]

    def _binary_size(self) -> int:
        if self._kind == "P4":
            return self.shape[0] * math.ceil(self.shape[1] / 8)
        return math.prod(self.shape) * self.dtype.itemsize

    def _counted_text(self) -> bytes:
        text = re.sub(_COMMENT, b"", self._samples)
        if stray := re.search(rb"[^01\s]" if self._kind == "P1" else rb"[^\d\s]", text):
            raise ValueError(f"it holds {stray[0]!r} among its values")
        if self._kind == "P1":  # its digits need no spaces between them
            text = b"".join(text.split())
        count = len(text if self._kind == "P1" else text.split())
        if count != math.prod(self.shape):
            raise ValueError(f"it holds {count} values, which do not fill {self.shape}")
        return text


def _header_length(file: netpbmfile.NetpbmFile) -> int:
    """Count up to the header's last line end. netpbmfile also skips samples that look blank."""
    blanks = file.header[len(file.header.rstrip()) :]
    return file.dataoffset - len(blanks.lstrip(" \t")[1:])


def header(data: bytes, options: ReadOptions, note: Note) -> Header:
    found = [_Frame(data, 0, options, note)]
    while not _BLANK.match(data, found[-1].end):
        found.append(_Frame(data, found[-1].end, options, note))
    frames = [found[number] for number in chosen_frames(len(found), options.frame)]
    first = frames[0]
    if any((frame.shape, frame.maximum) != (first.shape, first.maximum) for frame in frames):
        raise FormatError("its pictures differ in size or type", hint="pick one with --frame")

    def decode() -> Array:
        return np.stack([frame.decode() for frame in frames]) if frames[1:] else first.decode()

    spec = picture_spec(len(frames), *first.shape, first.dtype)
    if first.is_bitmap:
        spec = with_one_bit(spec)
    if any(frame.has_comment for frame in frames):
        spec = spec.leaving_out("its comments")
    if first.scale != 1:
        spec = spec.leaving_out("its scale")
    if first.maximum > 255 and first.maximum != first.white:
        note(f"a PNM file's white is {first.maximum}, so its values are scaled to {first.white}")
    spec = spec._replace(bits=partial_bits(first.maximum.bit_length()))
    return Header(spec, decode, frame_count=len(found))


def encode(frames: Array, spec: ArraySpec, options: WriteOptions, note: Note) -> Encoded:
    height, width, channels = frames.shape[1:]
    pixels = frames[0] if channels > 1 else frames[0, ..., 0]
    if options.format == "pfm":  # no dependency writes it in colour
        header = f"P{'F' if channels > 1 else 'f'}\n{width} {height}\n-1.0\n"
        return [header.encode(), pixels[::-1].astype("<f4", copy=False).tobytes()]
    file = io.BytesIO()
    if options.format == "pbm" or (options.format == "pnm" and has_one_bit(frames, spec)):
        if ((pixels > 0) & (pixels < 255)).any():
            raise FormatError("PBM holds only 0 and 255", hint="write .pgm or .png")
        netpbmfile.imwrite(file, pixels == 0, magicnumber="P4", maxval=1)
    else:
        maximum = (1 << (spec.bits or 8 * pixels.itemsize)) - 1
        netpbmfile.imwrite(file, pixels, magicnumber="P6" if channels > 1 else "P5", maxval=maximum)
    return [file.getbuffer()]


FORMATS: dict[str, Format] = {
    name: PictureFormat(name, abilities, header, encode) for name, abilities in _ABILITIES.items()
}
