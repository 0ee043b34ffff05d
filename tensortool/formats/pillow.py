"""What the formats that are written through Pillow share.

Reading keeps clear of `Image.open`. Its size limit and warnings can only be switched off for the
whole process, and belong to the calling program.
"""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from tensortool.core.spec import Array, ArraySpec, Metadata
from tensortool.formats.picture import Encoded
from tensortool.steps import color


def metadata_settings(spec: ArraySpec) -> dict[str, bytes]:
    """Return the keywords with which Pillow saves a spec's EXIF and XMP."""
    block, xmp, _ = spec.metadata or Metadata()
    return {"exif": block or b"", "xmp": xmp or b""}


def to_image(frame: Array, colors: bytes | None = None) -> Image.Image:
    """Wrap one frame of height, width and channels, which are indices if there are `colors`."""
    image = Image.fromarray(frame[..., 0] if frame.shape[-1] == 1 else frame)
    if colors is not None:
        image.putpalette(color.entries(colors, 256)[:, :3].tobytes())
    return image


def save(images: Sequence[Image.Image], format: str, **settings: Any) -> Encoded:
    file = io.BytesIO()
    images[0].save(file, format, append_images=images[1:], **settings)
    return [file.getbuffer()]


def whole_durations(spec: ArraySpec, unit: int = 1) -> list[int]:
    """Round the frames' durations to whole units, so that the errors do not add up."""
    ends = np.rint(np.cumsum(spec.durations or (0,)) / unit).astype(int) * unit
    return [int(duration) for duration in np.diff(ends, prepend=0)]
