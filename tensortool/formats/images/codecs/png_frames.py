"""Draw the frames of an animated PNG over each other.

imagecodecs can do this, but leaves a translucent frame over an opaque one translucent.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from tensortool.core.spec import Array
from tensortool.formats.images.codecs import png_chunks as png
from tensortool.ops.pointwise import convert

_RESTORE = 2  # after a frame, its area is kept (0), cleared (1) or restored (2)


class Frame(NamedTuple):
    width: int
    height: int
    left: int
    top: int
    delay_numerator: int
    delay_denominator: int
    disposal: int
    blends: int
    data: list[memoryview]

    @property
    def duration(self) -> float:
        return 1000 * self.delay_numerator / (self.delay_denominator or 100)


def find_frames(chunks: list[png.Chunk]) -> list[Frame]:
    """Group the chunks by frame. A still picture before the first frame is not one of them."""
    frames: list[Frame] = []
    for kind, content in chunks:
        if kind == b"fcTL":
            frames.append(Frame._make((*png.FRAME.unpack(content)[1:], [])))
        elif kind in (b"IDAT", b"fdAT") and frames:
            frames[-1].data.append(content if kind == b"IDAT" else content[4:])
    return frames


def play(frames: list[Frame], canvas: Array, decode: Callable[[Frame], Array]) -> Iterator[Array]:
    """Yield the `canvas` as it looks at each frame."""
    for frame in frames:
        area = canvas[frame.top :, frame.left :][: frame.height, : frame.width]
        if area.shape[:2] != (frame.height, frame.width):
            raise ValueError("a frame reaches outside the picture")
        before = area.copy() if frame.disposal == _RESTORE else 0
        pixels = decode(frame).reshape(area.shape)
        has_alpha = area.shape[-1] in (2, 4)
        area[...] = _over(pixels, area) if frame.blends and has_alpha else pixels
        yield canvas
        if frame.disposal:
            area[...] = before


def _over(front: Array, back: Array) -> Array:
    opaque = np.float32(np.iinfo(front.dtype).max)
    front_weight = front[..., -1:].astype(np.float32)
    back_weight = back[..., -1:] * (1 - front_weight / opaque)
    alpha = front_weight + back_weight
    mixed = (front * front_weight + back * back_weight) / np.maximum(alpha, 1)
    mixed[..., -1:] = alpha
    return convert(mixed, front.dtype)
