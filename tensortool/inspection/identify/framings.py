"""Guessing the size that a picture was resized to, before its centre was cropped or padded."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensortool.core.boxes import Box, Shape
from tensortool.core.spec import Array
from tensortool.inspection.identify.candidates import spell_numbers
from tensortool.ops.prepare.framing import centre_box
from tensortool.ops.sides import fit_sides

# Crops are sought in resizes that are up to this many pixels longer on the tighter side.
MOST_CROPPED = 400
_LIKELIEST_CROPS = 10
# Crops are ranked on a grid of this many pixels a side.
_GRID_SIDE = 32


class Framing(NamedTuple):
    """A resize to `size`, and then a crop or a padding to `frame` if that differs."""

    size: Shape
    frame: Shape
    rounds_down: bool = False

    @property
    def crops(self) -> bool:
        return any(size > frame for size, frame in zip(self.size, self.frame, strict=True))

    @property
    def pads(self) -> bool:
        return self.size != self.frame and not self.crops

    @property
    def kept(self) -> Box:
        """The part of the resized picture that is in the frame."""
        sides = map(min, self.size, self.frame)
        return centre_box(self.size, dict(enumerate(sides)), self.rounds_down)

    @property
    def filled(self) -> Box:
        """The part of the frame that the picture fills."""
        return centre_box(self.frame, dict(enumerate(map(min, self.size, self.frame))), True)

    def size_options(self, shape: Shape) -> list[str]:
        """Prefer the options that also suit pictures of another shape."""
        if self.crops and self.size == fit_sides(shape, min(self.size), None):
            return ["--short-side", str(min(self.size))]
        if self.pads and self.size == fit_sides(shape, None, max(self.size)):
            return ["--long-side", str(max(self.size))]
        return ["--size", spell_numbers(self.size)]

    def frame_options(self) -> list[str]:
        if self.size == self.frame:
            return []
        words = ["--crop" if self.crops else "--pad", spell_numbers(dict.fromkeys(self.frame))]
        return words + ["--crop-rounding", "down"] * self.rounds_down


def guess_framings(picture: Array, target: Array) -> list[Framing]:
    """Return the few that are worth a trial, the simplest first. Both arrays are H,W,C."""
    shape, frame = picture.shape[:2], target.shape[:2]
    crops = list(dict.fromkeys(_crops(shape, frame)))
    likeliest = np.sort(np.argsort(-_correlations(picture, target, crops))[:_LIKELIEST_CROPS])
    return [Framing(frame, frame), *_paddings(shape, target), *(crops[at] for at in likeliest)]


def _paddings(shape: Shape, target: Array) -> Iterator[Framing]:
    """Yield the paddings that fit the target's plain border, and the picture's proportions."""
    frame = target.shape[:2]
    is_picture = (target != target[-1, -1]).any(axis=-1)
    if not is_picture.any():
        return
    least = []
    for axis, length in enumerate(frame):
        before, last = np.flatnonzero(is_picture.any(axis=1 - axis))[[0, -1]].tolist()
        least.append(length - min(2 * before + 1, 2 * (length - 1 - last)))
    scale = min(np.divide(frame, shape))
    fitted = [tuple(to_int(n * scale) for n in shape) for to_int in (round, math.floor, math.ceil)]
    for size in dict.fromkeys([shape, *fitted, tuple(least)]):
        if size != frame and all(a <= b <= c for a, b, c in zip(least, size, frame, strict=True)):
            yield Framing(size, frame)


def _crops(shape: Shape, frame: Shape) -> Iterator[Framing]:
    """Yield the crops of the picture itself, of resizes in proportion, and of square ones."""
    least = math.floor(min(shape) * max(np.divide(frame, shape)))
    sizes = [shape]
    for side in range(least, least + min(MOST_CROPPED, 2 * least)):
        # Libraries round the longer side down, to the nearest or up.
        sizes.append(tuple(side * n // min(shape) for n in shape))
        sizes.append(tuple(-(-side * n // min(shape)) for n in shape))
    sizes += [(side, side) for side in range(max(frame), max(frame) + MOST_CROPPED)]
    for size in sizes:
        spare = size[0] - frame[0], size[1] - frame[1]
        if min(spare) >= 0 and any(spare):
            yield Framing(size, frame)
            if any(round(each / 2) != each // 2 for each in spare):
                yield Framing(size, frame, rounds_down=True)


def _correlations(picture: Array, target: Array, crops: list[Framing]) -> Array:
    """Compare a grid of the target's pixels with the mean of what each would cover.

    That is near enough to any filter, and a summed-area table gives it for all crops at once.
    """
    table = np.pad(_brightness(picture), ((1, 0), (1, 0))).cumsum(0).cumsum(1)
    grid = [np.linspace(0, n - 1, min(n, _GRID_SIDE)).astype(np.int64) for n in target.shape[:2]]
    sizes = np.array([crop.size for crop in crops])
    spare = (sizes - target.shape[:2]) / 2
    origins = np.where([[crop.rounds_down] for crop in crops], np.floor(spare), np.rint(spare))
    edges = []
    for axis, length in enumerate(picture.shape[:2]):
        at, size = origins[:, axis, None].astype(np.int64) + grid[axis], sizes[:, axis, None]
        edges.append((at * length // size, -(-(at + 1) * length // size)))
    (top, bottom), (left, right) = np.array(edges[0])[..., None], np.array(edges[1])[:, :, None]
    sums = table[bottom, right] - table[top, right] - table[bottom, left] + table[top, left]
    means = (sums / ((bottom - top) * (right - left))).reshape(len(crops), -1)
    means -= means.mean(axis=1, keepdims=True)
    wanted = _brightness(target[np.ix_(*grid)]).ravel()
    norms = np.sqrt(np.einsum("ij,ij->i", means, means))
    scores: Array = np.einsum("ij,j->i", means, wanted) / np.where(norms, norms, 1)
    return scores


def _brightness(picture: Array) -> Array:
    brightness: Array = np.einsum("hwc->hw", picture, dtype=np.float64)
    return brightness
