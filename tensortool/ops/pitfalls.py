"""Resizes that are valid, but seldom what was meant."""

import math
import sys
import warnings
from typing import Any

import numpy as np

from tensortool.core.axes import looks_channels_last
from tensortool.core.boxes import Shape
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec

# A length this close below a whole number was meant to be that number.
_NEAR_MISS = 0.005
# Proportions within this share of each other are those of one scene.
_SAME_PROPORTION = 0.05


def note_aliasing(spec: ArraySpec, before: Shape, after: Shape, note: Note) -> None:
    """Say that a photograph is shrunk with the default mode, which skips most of its pixels."""
    channels = spec.axis_named("C")
    is_photograph = channels is not None and spec.shape[channels] in (3, 4)
    if is_photograph and spec.dtype.kind == "u" and math.prod(after) < math.prod(before):
        note(
            "the default mode, nearest, skips pixels when it shrinks a picture; "
            "--mode bilinear --antialias uses them all"
        )


def note_near_misses(lengths: Shape, factors: tuple[float, ...], note: Note) -> None:
    """Say that a factor gives one sample too few, as 0.333 does of 3."""
    for length, factor in zip(lengths, factors, strict=True):
        if (exact := length * factor) % 1 > 1 - _NEAR_MISS:
            note(
                f"{length} x {factor} falls just short of {math.ceil(exact)}, and is rounded "
                f"down to {math.floor(exact)}; --size gives exact lengths"
            )


def note_swapped_sides(before: Shape, after: Shape, note: Note) -> None:
    """Say that --size-from gives a portrait's size to a landscape, or the reverse."""
    if len(before) != 2 or 0 in (*before, *after):
        return
    old, new = before[0] / before[1], after[0] / after[1]
    is_swapped = math.isclose(old, 1 / new, rel_tol=_SAME_PROPORTION)
    if is_swapped and not math.isclose(old, new, rel_tol=_SAME_PROPORTION):
        note(
            "--size-from swaps the proportions of height and width; if an EXIF tag turns only "
            "one of the two files, --ignore-orientation takes both as they are stored"
        )


def is_pillow_image(x: object) -> bool:
    """Tell whether `x` is a Pillow image, without importing Pillow."""
    pillow = sys.modules.get("PIL.Image")
    return pillow is not None and isinstance(x, pillow.Image)


def warn_of_palette(x: Any) -> None:
    """Warn that the values of a Pillow image are indices, which are about to be computed with."""
    if is_pillow_image(x) and x.mode in ("P", "PA"):
        warnings.warn(
            "a palette's indices are taken as values; convert the image to RGB for its colours",
            stacklevel=3,
        )


def warn_of_channels_last(x: Any) -> None:
    """Warn that the last axis of `x`, which is about to be transformed, looks like channels."""
    if isinstance(x, np.ndarray):
        shape = x.shape
    elif is_pillow_image(x):
        shape = (x.height, x.width, len(x.getbands())) if len(x.getbands()) > 1 else ()
    else:
        return
    if looks_channels_last(shape):
        warnings.warn(
            f"shape {shape} looks channels-last, but its last axis is transformed, as in PyTorch; "
            "pass axes=(-3, -2) for its height and width, or other `axes` to silence this",
            stacklevel=3,
        )
