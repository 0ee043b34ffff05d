"""The modes of a resize. They load without NumPy, for `--help`."""

from typing import Literal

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
