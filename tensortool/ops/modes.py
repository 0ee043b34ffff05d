"""The modes of a resize. They load without NumPy, for `--help`."""

from typing import Literal

from tensortool.errors import OptionError

Mode = Literal[
    "nearest",
    "nearest-exact",
    "linear",
    "bilinear",
    "trilinear",
    "cubic",
    "bicubic",
    "area",
    "average",
    "lanczos",
]

# Each mode's filter, and the number of axes that its name implies.
MODES: dict[str, tuple[str, int | None]] = {
    "nearest": ("nearest", None),
    "nearest-exact": ("nearest-exact", None),
    "linear": ("linear", None),
    "bilinear": ("linear", 2),
    "trilinear": ("linear", 3),
    "cubic": ("cubic", None),
    "bicubic": ("cubic", 2),
    "area": ("area", None),
    "average": ("average", None),
    "lanczos": ("lanczos", None),
}


def known_mode(mode: object, what: str) -> str:
    if not (isinstance(mode, str) and mode in MODES):
        raise OptionError(f"there is no {what} {mode!r}", hint=f"use one of {', '.join(MODES)}")
    return mode
