"""What is known about an array besides its values."""

from typing import NamedTuple

CMYK = "CMYK"
LAB = "Lab"  # as TIFF stores it: a and b are signed numbers in an unsigned array
OFFSET_LAB = "ICCLab"  # a and b are offset by half the range, and so can be blended
PREMULTIPLIED = "premultiplied"  # grey or RGB that is already multiplied by alpha


class Metadata(NamedTuple):
    format: str | None = None  # of the file that it came from
    axes: tuple[str, ...] | None = None  # one name for each axis
    color: str | None = None  # one of the above; None is grey or RGB, with or without alpha
    palette: bytes | None = None  # R, G, B and A of each entry; the values are indices into it
    bits: int | None = None  # in use, where a uint16 image has fewer than 16
    icc_profile: bytes | None = None
    durations: tuple[float, ...] | None = None  # of each frame, in milliseconds
    plays: int = 0  # how often an animation runs; 0 is for ever
    key: str | None = None  # its name in a .npz file
