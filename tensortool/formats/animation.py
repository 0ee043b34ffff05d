"""Animations: draw their frames over each other as browsers do, and stack the results.

Pillow's GIF reader cannot turn transparent after an opaque frame, and imagecodecs' APNG reader
leaves a translucent frame over an opaque one translucent.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from tensortool.core.resources import check_memory
from tensortool.core.spec import Array, ArraySpec
from tensortool.formats.format import ReadOptions
from tensortool.formats.picture import Header, picture_spec

# What becomes of a frame's area before the next is drawn, as APNG numbers it.
KEEP, CLEAR, RESTORE = range(3)


class Frame(NamedTuple):
    """A rectangle that is drawn on the canvas."""

    width: int
    height: int
    left: int
    top: int
    duration: float  # in milliseconds
    disposal: int
    blends: bool
    decode: Callable[[], Array]

    def covers(self, other: "Frame") -> bool:
        return (
            self.left <= other.left <= self.left + self.width - other.width
            and self.top <= other.top <= self.top + self.height - other.height
        )


def shows_background(frames: list[Frame], height: int, width: int) -> bool:
    """Tell whether the transparent canvas is ever seen, even if every frame is opaque."""
    bare: Frame | None = frames[0]._replace(width=width, height=height, left=0, top=0)
    for frame in frames:
        if bare and not frame.covers(bare):
            return True
        bare = {CLEAR: frame, RESTORE: bare}.get(frame.disposal)
    return False


def play(frames: list[Frame], canvas: Array, options: ReadOptions) -> Iterator[Array]:
    """Yield the `canvas` as it looks at each frame. What reaches beyond it is cut off."""
    for frame in frames:
        area = canvas[frame.top :, frame.left :][: frame.height, : frame.width]
        size = frame.height * frame.width * canvas[0, 0].nbytes
        check_memory("a frame", size, options.max_memory)
        before = area.copy() if frame.disposal == RESTORE else 0
        pixels = np.atleast_3d(frame.decode())[: area.shape[0], : area.shape[1]]
        if pixels.shape[-1] < area.shape[-1]:
            area[..., :-1], area[..., -1] = pixels, np.iinfo(area.dtype).max
        elif frame.blends and area.shape[-1] in (2, 4):
            _blend(pixels, area)
        else:
            area[...] = pixels
        yield canvas
        if frame.disposal != KEEP:
            area[...] = before


def stacked(
    shown: Iterable[tuple[Array, float]], chosen: range, spec: ArraySpec, options: ReadOptions
) -> Header:
    """Decode the chosen frames now, since only that tells their timing or their transparency."""
    check_memory(f"an input of shape {spec.shape}", spec.nbytes, options.max_memory)
    pixels, durations = np.empty(spec.shape, spec.dtype), []
    targets = pixels if len(chosen) > 1 else [pixels]
    wanted = islice(shown, chosen.start, chosen.stop)
    for target, (frame, duration) in zip(targets, wanted, strict=True):
        target[...] = frame.reshape(target.shape)
        durations.append(duration)
    return Header(spec._replace(durations=tuple(durations)), lambda: pixels)


def with_channels(animation: Header, count: int) -> Header:
    """Keep only the first channels of stacked RGBA frames."""
    spec, pixels = animation.spec, np.ascontiguousarray(animation.decode()[..., :count])
    height, width = spec.shape[-3:-1]
    kept = picture_spec(len(spec.durations or ()), height, width, count)
    return Header(spec._replace(shape=kept.shape, names=kept.names), lambda: pixels)


def is_opaque(animation: Header) -> bool:
    return bool(animation.decode()[..., -1].min() == 255)


def _blend(front: Array, back: Array) -> None:
    """Draw `front` over `back`, in place. Only translucent pixels need arithmetic."""
    opaque, front_alpha = np.iinfo(front.dtype).max, front[..., -1].copy()
    pixel = np.dtype(f"u{front.shape[-1] * front.itemsize}")  # all channels are copied at once
    np.copyto(back.view(pixel)[..., 0], front.view(pixel)[..., 0], where=front_alpha == opaque)
    partly = (front_alpha > 0) & (front_alpha < opaque)
    if partly.any():
        above, below = front[partly].astype(np.float32), back[partly].astype(np.float32)
        weight = below[:, -1:] * (1 - above[:, -1:] / opaque)
        alpha = above[:, -1:] + weight
        mixed = (above * above[:, -1:] + below * weight) / alpha
        mixed[:, -1:] = alpha
        back[partly] = np.rint(mixed)
