"""Decoding a JPEG at a half, a quarter or an eighth of its size, which skips most of the work."""

import contextlib

import numpy as np
import simplejpeg  # type: ignore[import-untyped]

from tensortool.core.spec import Array
from tensortool.formats.images.picture import UINT8, Picture

_COLOR_SPACES: dict[tuple[int, ...], str] = {(): "GRAY", (3,): "RGB", (4,): "CMYK"}


def with_drafts(picture: Picture, data: bytes) -> Picture:
    """Give the picture that `data` holds a way to be decoded smaller."""

    def draft(divisor: int) -> Picture:
        height, width, *channels = picture.spec.shape
        # The decoder rounds up. Dropping a sample that is mostly padding keeps the proportions.
        rows, columns = ((length + divisor // 2) // divisor for length in (height, width))
        return picture._replace(
            spec=picture.spec._replace(shape=(rows, columns, *channels)),
            decode=lambda: _decode(picture, data, divisor)[:rows, :columns],
        )

    return picture._replace(draft=draft) if picture.spec.dtype == UINT8 else picture


def _decode(picture: Picture, data: bytes, divisor: int) -> Array:
    space = _COLOR_SPACES[picture.spec.shape[2:]]
    height, width = (-(-length // divisor) for length in picture.spec.shape[:2])
    with contextlib.suppress(ValueError):
        pixels: Array = simplejpeg.decode_jpeg(
            data, space, min_height=height, min_width=width, strict=True
        )
        if pixels.shape[:2] == (height, width):
            return np.invert(pixels, out=pixels) if space == "CMYK" else pixels
    # A file that is odd or damaged is judged as it is without a draft.
    from PIL import Image

    planes = np.moveaxis(np.atleast_3d(picture.decode()), -1, 0)
    return np.dstack([np.asarray(Image.fromarray(plane).reduce(divisor)) for plane in planes])
