"""Decode a strip or tile of CCITT fax data with libtiff.

tifffile's own decoder loses its place at a run of length 0, and pads short data with white.
"""

import re
import struct

import imagecodecs
from tifffile import COMPRESSION, FILLORDER, TiffPage

from tensortool.core.spec import Array

KINDS = (COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4)

_T4_OPTIONS = 292
_END_OF_LINE, _HORIZONTAL_MODE, _SAME_AS_ABOVE = "000000000001", "001", "1"
# Two ways to begin a row: no white and one black pixel, or one white and two black.
_RUNS = ("00110101" + "010", "000111" + "11")
_MOST_END_BYTES = 32  # of the end-of-line codes that close a strip


def decode(page: TiffPage, data: bytes, rows: int, width: int, lenient: bool) -> Array:
    """Return rows and columns of bits, and refuse data that ends before they do.

    libtiff does not report that. But then, and only then, what follows the data changes the pixels.
    """
    if page.fillorder == FILLORDER.LSB2MSB:
        data = bytes(imagecodecs.bitorder_decode(data))
    one, other = (_decode(page, _continued(page, data, runs, rows), rows, width) for runs in _RUNS)
    if not lenient and (one != other).any():
        raise ValueError("a strip of fax data is too short")
    return one


def _continued(page: TiffPage, data: bytes, runs: str, rows: int) -> bytes:
    """Replace the codes that close a strip with the start of further rows."""
    bits = "".join(f"{byte:08b}" for byte in data[-_MOST_END_BYTES:])
    if page.compression == COMPRESSION.CCITTFAX4:
        bits = re.sub(f"({_END_OF_LINE}){{2}}0*$", "", bits) + _HORIZONTAL_MODE
    elif page.compression == COMPRESSION.CCITTFAX3:
        tag = "1" * (page.tags.valueof(_T4_OPTIONS, 0) & 1)  # says that a row stands alone
        # A row's last code may end in zeros, and more zeros may pad it, so those stay.
        bits = re.sub(f"(?<=0{{11}})(1{tag}0{{11,}})*1{tag}0*$", "", bits)
        # libtiff starts the strip again if it runs out of lines.
        runs = (_END_OF_LINE + tag + runs) * rows
    bits += runs + _SAME_AS_ABOVE * _MOST_END_BYTES
    bits += "0" * (-len(bits) % 8)
    return data[:-_MOST_END_BYTES] + int(bits, 2).to_bytes(len(bits) // 8)


def _decode(page: TiffPage, data: bytes, rows: int, width: int) -> Array:
    """Give libtiff a file of this one strip."""
    tags = {256: width, 257: rows, 258: 1, 259: page.compression, 262: 0, 273: 8, 278: rows}
    tags[279] = len(data)
    if page.compression == COMPRESSION.CCITTFAX3:
        tags[_T4_OPTIONS] = page.tags.valueof(_T4_OPTIONS, 0)
    entries = b"".join(struct.pack("<HHII", code, 4, 1, value) for code, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + len(data))
    file = header + data + struct.pack("<H", len(tags)) + entries + bytes(4)
    return imagecodecs.tiff_decode(file).reshape(rows, width)
