"""Decoding a JPEG at a half, a quarter or an eighth of its size, which skips most of the work."""

import contextlib
from collections.abc import Callable

import numpy as np

from tensortool.core.spec import Array
from tensortool.formats.images.picture import UINT8, Picture

# Decodes at the smallest scale that has this height and width, and refuses whatever is odd.
DecodeAt = Callable[[int, int], Array]


def with_drafts(picture: Picture, decode_at: DecodeAt) -> Picture:
    """Give a picture a way to be decoded smaller."""

    def draft(divisor: int) -> Picture:
        height, width, *channels = picture.spec.shape
        # The decoder rounds up. Dropping a sample that is mostly padding keeps the proportions.
        rows, columns = ((length + divisor // 2) // divisor for length in (height, width))
        return picture._replace(
            spec=picture.spec._replace(shape=(rows, columns, *channels)),
            decode=lambda: _decode(picture, decode_at, divisor)[:rows, :columns],
        )

    return picture._replace(draft=draft) if picture.spec.dtype == UINT8 else picture


def _decode(picture: Picture, decode_at: DecodeAt, divisor: int) -> Array:
    height, width = (-(-length // divisor) for length in picture.spec.shape[:2])
    with contextlib.suppress(ValueError):
        if (pixels := decode_at(height, width)).shape[:2] == (height, width):
            return pixels
    # A file that is odd or damaged is judged as it is without a draft.
    from PIL import Image

    planes = np.moveaxis(np.atleast_3d(picture.decode()), -1, 0)
    return np.dstack([np.asarray(Image.fromarray(plane).reduce(divisor)) for plane in planes])
