"""What the formats that go through Pillow share."""

import io
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from tensortool.core.resources import Note, check_memory
from tensortool.core.spec import Array, ArraySpec, Metadata
from tensortool.formats.images import palette, tags
from tensortool.formats.images.picture import (
    Encoded,
    Picture,
    chosen_frames,
    picture_spec,
    tolerate,
)
from tensortool.formats.options import ReadOptions

# Both are set once, for the process: changing them around each call would race between threads.
Image.MAX_IMAGE_PIXELS = None  # --max-memory is the limit
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")  # about damaged EXIF

_DECODED_BY_ROWS = ("BMP", "GIF")  # so that a failure leaves the rows before it


def open_picture(image: Image.Image, options: ReadOptions, note: Note, plays: int = 0) -> Picture:
    """Describe a still or an animation. The latter is decoded at once, to learn its timing."""
    count = getattr(image, "n_frames", 1)
    frames = chosen_frames(count, options.frame)
    info, mode = dict(image.info), _mode(image, count)
    spec = picture_spec(len(frames), image.height, image.width, Image.getmodebands(mode))
    spec = spec._replace(icc_profile=info.get("icc_profile"))
    if count == 1:
        if mode == "P":
            spec = spec._replace(palette=_palette_of(image))
        picture = Picture(spec, lambda: _pixels(image, mode, options, note))
    else:
        check_memory(f"an input of shape {spec.shape}", spec.nbytes, options.max_memory)
        pixels, durations = _read_frames(image, frames, mode, options, note)
        picture = Picture(spec._replace(durations=durations, plays=plays), lambda: pixels)
    comment = info.get("comment", b"").decode(errors="surrogateescape")
    text = (("Comment", comment),) if comment else ()
    metadata = Metadata(info.get("exif"), info.get("xmp"), text)
    dots = [round(each * tags.INCHES_PER_METRE) for each in info.get("dpi", ())]
    return tags.tagged(picture, metadata, options, tags.per_inch(*dots) if dots else None)


def metadata_settings(spec: ArraySpec) -> dict[str, bytes]:
    """Return the keywords with which Pillow saves a spec's EXIF and XMP."""
    block, xmp, _ = spec.metadata or Metadata()
    return {"exif": block or b"", "xmp": xmp or b""}


def to_image(frame: Array, colors: bytes | None = None) -> Image.Image:
    """Wrap one frame of height, width and channels, which are indices if there are `colors`."""
    image = Image.fromarray(frame[..., 0] if frame.shape[-1] == 1 else frame)
    if colors is not None:
        image.putpalette(palette.entries(colors, 256)[:, :3].tobytes())
    return image


def save(images: Sequence[Image.Image], format: str, **settings: Any) -> Encoded:
    file = io.BytesIO()
    images[0].save(file, format, append_images=images[1:], **settings)
    return [file.getbuffer()]


def whole_durations(spec: ArraySpec, unit: int = 1) -> list[int]:
    """Round the frames' durations to whole units, so that the errors do not add up."""
    ends = np.rint(np.cumsum(spec.durations or (0,)) / unit).astype(int) * unit
    return [int(duration) for duration in np.diff(ends, prepend=0)]


def _mode(image: Image.Image, count: int) -> str:
    """Choose the mode to read in. A GIF's frames may each bring a palette, so they are colour."""
    if count > 1 and image.format == "GIF":
        return "RGBA" if image.has_transparency_data else "RGB"
    if image.mode == "L" and image.has_transparency_data:
        return "LA"
    return "L" if image.mode == "1" else image.mode


def _palette_of(image: Image.Image) -> bytes:
    assert image.palette is not None
    swatch = Image.new("P", (1, 1))  # asking the image itself would decode it
    swatch.putpalette(image.palette.palette, image.palette.rawmode or image.palette.mode)
    colors = bytes(swatch.getpalette() or ())
    transparent = image.info.get("transparency")
    if transparent is None:
        return palette.pack(colors)
    return palette.pack(colors.ljust(3 * transparent + 3, b"\0"), b"\xff" * transparent + b"\0")


def _pixels(image: Image.Image, mode: str, options: ReadOptions, note: Note) -> Array:
    try:
        image.load()
    except OSError as error:
        if image.format not in _DECODED_BY_ROWS:
            raise
        tolerate(str(error), str(image.format), options, note)
        image.tile = []  # type: ignore[attr-defined]  # nothing more to decode
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _read_frames(
    image: Image.Image, frames: range, mode: str, options: ReadOptions, note: Note
) -> tuple[Array, tuple[float, ...]]:
    pixels = np.empty((len(frames), image.height, image.width, Image.getmodebands(mode)), np.uint8)
    durations = []
    for target, frame in zip(pixels, frames, strict=True):
        image.seek(frame)
        if (image.height, image.width) != target.shape[:2]:
            raise ValueError(f"frame {frame} reaches outside the picture")
        target[...] = _pixels(image, mode, options, note).reshape(target.shape)
        durations.append(float(image.info.get("duration", 0)))
    return pixels, tuple(durations)
