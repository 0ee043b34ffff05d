"""JPEG. Pillow reads the headers; simplejpeg decodes, because it alone reports damaged data."""

import io
import re

import numpy as np
import simplejpeg  # type: ignore[import-untyped]
from PIL import Image, JpegImagePlugin

from tensortool.core.resources import Note
from tensortool.core.spec import CMYK, Array, ArraySpec
from tensortool.formats.images import pillow
from tensortool.formats.images.picture import (
    Abilities,
    Encoded,
    Picture,
    chosen_frames,
    picture_spec,
    read_one_picture,
)
from tensortool.formats.io.stream import Stream
from tensortool.formats.options import ReadOptions, WriteOptions


def _check_inks(spec: ArraySpec) -> None:
    if spec.color == CMYK and spec.shape[-1] != 4:
        raise ValueError(f"CMYK has four channels here, not {spec.shape[-1]}")


ABILITIES = {
    "jpeg": Abilities(
        channels=(1, 3),
        colors=(CMYK,),
        icc_profile=True,
        settings=("quality",),
        max_side=65500,
        check=_check_inks,
    )
}
_COLOR_SPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}
_DEFAULT_QUALITY = 95
_FULL_CHROMA_QUALITY = 90  # from here up, colour is not subsampled
_END_MARKER = b"\xff\xd9"
_ICC_SEGMENT_SIZE = 65519
_SLACK = 8  # bytes that some cameras leave after the last block


def open_picture(stream: Stream, options: ReadOptions, note: Note) -> Picture:
    data = read_one_picture(stream, b"\xff\xd9\xff\xd8\xff", options, note)
    if options.frame:
        data = _later_picture(data, options.frame)
    image = JpegImagePlugin.JpegImageFile(io.BytesIO(data))
    spec = picture_spec(1, image.height, image.width, image.layers)
    color = CMYK if image.mode == "CMYK" else None
    spec = spec._replace(color=color, icc_profile=image.info.get("icc_profile"))
    orientation = pillow.orientation_in(image.info.get("exif"))
    return Picture(spec, lambda: _decode(data, image, note), orientation)


def encode(frames: Array, spec: ArraySpec, options: WriteOptions, note: Note) -> Encoded:
    pixels = np.ascontiguousarray(frames[0])
    height, width, channels = pixels.shape
    quality = options.quality or _DEFAULT_QUALITY
    if spec.color == CMYK:
        image = Image.frombytes("CMYK", (width, height), pixels.tobytes())
        return pillow.save([image], "JPEG", quality=quality, icc_profile=spec.icc_profile)
    subsampling = "Gray" if channels == 1 else "444" if quality >= _FULL_CHROMA_QUALITY else "420"
    data = simplejpeg.encode_jpeg(pixels, quality, _COLOR_SPACES[channels], subsampling, False)
    return [_with_profile(data, spec.icc_profile) if spec.icc_profile else data]


def _later_picture(data: bytes, frame: int) -> bytes:
    """Return one of the further pictures of an MPO file."""
    image = JpegImagePlugin.jpeg_factory(io.BytesIO(data))
    chosen_frames(getattr(image, "n_frames", 1), frame)
    image.seek(frame)
    return data[image.tile[0].offset :]


def _decode(data: bytes, image: JpegImagePlugin.JpegImageFile, note: Note) -> Array:
    try:
        pixels: Array = simplejpeg.decode_jpeg(data, _COLOR_SPACES[image.layers], strict=True)
    except ValueError as error:
        if _loses_pixels(str(error), data):
            raise
        # Pillow takes odd sampling factors and sloppy headers, and still refuses a short file.
        pixels = np.asarray(image)
        if "extraneous" in str(error):
            note("a JPEG file has stray bytes between its parts; they are skipped")
        return pixels
    # Adobe's programs, and so all others, store ink inverted.
    return np.invert(pixels, out=pixels) if image.mode == "CMYK" else pixels


def _loses_pixels(complaint: str, data: bytes) -> bool:
    """Tell libjpeg's complaints about the picture from those about its wrapping."""
    stray = re.search(r"(\d+) extraneous bytes before marker 0x(..)", complaint)
    if stray is None:
        return complaint.startswith(("Corrupt JPEG data", "Premature end", "Inconsistent progr"))
    count, marker = int(stray[1]), int(stray[2], 16)
    if marker == _END_MARKER[1]:  # padding repeats one byte; anything else is data left unread
        return count > _SLACK and len(set(data[: data.rfind(_END_MARKER)][-count:])) > 1
    return count > _SLACK and 0xD0 <= marker <= 0xD7  # a restart marker, inside the picture


def _with_profile(data: bytes, profile: bytes) -> bytes:
    """Insert an ICC profile, as numbered APP2 segments, after the opening JFIF segment."""
    starts = range(0, len(profile), _ICC_SEGMENT_SIZE)
    end_of_jfif = 4 + int.from_bytes(data[4:6])
    parts = [data[:end_of_jfif]]
    for number, start in enumerate(starts, 1):
        content = b"ICC_PROFILE\0" + bytes([number, len(starts)])
        content += profile[start : start + _ICC_SEGMENT_SIZE]
        parts += [b"\xff\xe2", (len(content) + 2).to_bytes(2), content]
    return b"".join([*parts, data[end_of_jfif:]])
