"""What is known about an array besides its values."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Metadata:
    format: str | None = None  # of the file that it came from
    axes: tuple[str, ...] | None = None  # one name for each axis
    color: str | None = None  # "CMYK" or "Lab"; None is grey or RGB, with or without alpha
    palette: bytes | None = None  # R, G, B and A of each entry; the values are indices into it
    icc_profile: bytes | None = None
    durations: tuple[float, ...] | None = None  # of each frame, in milliseconds
    plays: int = 0  # how often an animation runs; 0 is for ever
