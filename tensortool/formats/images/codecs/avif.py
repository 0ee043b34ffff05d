"""AVIF, still or animated: Pillow for 8 bits and all metadata, imagecodecs for 10 and 12 bits."""

import io
import struct

import numpy as np
from PIL import AvifImagePlugin

from tensortool.core.resources import Note, check_memory
from tensortool.core.spec import Array, ArraySpec
from tensortool.core.threads import thread_count
from tensortool.errors import FormatError
from tensortool.formats.images import pillow, tags
from tensortool.formats.images.picture import UINT16, Abilities, Encoded, Picture
from tensortool.formats.io.stream import Stream
from tensortool.formats.meaning import Meaning
from tensortool.formats.options import ReadOptions, WriteOptions


def _check_depth(spec: ArraySpec) -> None:
    if spec.bits and spec.durations:
        raise FormatError("an animated AVIF is written in 8 bits only", "add --normalize LO,HI")


ABILITIES = {
    "avif": Abilities(
        channels=(1, 3, 4),
        frames="animation",
        meaning=Meaning.ICC_PROFILE | Meaning.CICP | Meaning.EXIF | Meaning.XMP,
        settings=("quality",),
        bits=(10, 12),
        max_side=32768,
        check=_check_depth,
    )
}
_DEFAULT_QUALITY = 90
_LOSSLESS = 100
_SPEED = 8
_CICP_BOX = b"\0\0\0\x13colrnclx"
_CICP = struct.Struct(">HH")
_HIGH_DEPTH, _TWELVE_BITS = 0x40, 0x20  # flags in the third byte of the av1C box


def open_picture(stream: Stream, options: ReadOptions, note: Note) -> Picture:
    data = stream.read_rest(options.max_memory)
    # Pillow takes the decoder's threads only from here. A job gives all its files the same.
    AvifImagePlugin.DEFAULT_MAX_THREADS = thread_count(options.threads)
    image = AvifImagePlugin.AvifImageFile(io.BytesIO(data))
    picture = pillow.open_picture(image, options, note)
    picture = picture._replace(spec=_with_color_tags(picture.spec, data))
    flags = data[data.index(b"av1C") + 6]
    if not flags & _HIGH_DEPTH:
        return picture

    def decode() -> Array:
        import imagecodecs

        # Asked for one frame of several, imagecodecs 2026.3 overruns its buffer.
        frame_size = image.height * image.width * len(image.mode) * UINT16.itemsize
        check_memory("the animation", image.n_frames * frame_size, options.max_memory)
        pixels: Array = imagecodecs.avif_decode(data)
        if image.n_frames > 1 and options.frame is not None:
            pixels = pixels[options.frame]
        is_grey_alpha = image.mode == "RGBA" and pixels.shape[-1] == 2  # Pillow calls that RGBA
        return pixels[..., [0, 0, 0, 1]] if is_grey_alpha else pixels

    spec = picture.spec._replace(dtype=UINT16, bits=12 if flags & _TWELVE_BITS else 10)
    return picture._replace(spec=spec, decode=decode)


def encode(frames: Array, spec: ArraySpec, options: WriteOptions, note: Note) -> Encoded:
    quality = options.quality or _DEFAULT_QUALITY
    is_still = len(frames) == 1
    cicp = spec.color_tags and spec.color_tags.cicp
    needs_pillow = spec.icc_profile or spec.metadata
    if spec.bits or (quality == _LOSSLESS and is_still and not needs_pillow):
        import imagecodecs

        if spec.icc_profile:
            note("the ICC profile is dropped from an AVIF of over 8 bits")
        if spec.metadata:
            note("EXIF and XMP are dropped from an AVIF of over 8 bits")
        pixels = np.ascontiguousarray(frames[0] if frames.shape[-1] > 1 else frames[0, ..., 0])
        primaries, transfer = cicp or (None, None)
        encoded = imagecodecs.avif_encode(
            pixels,
            quality,
            speed=_SPEED,
            numthreads=thread_count(options.threads),
            bitspersample=spec.bits,
            primaries=primaries,
            transfer=transfer,
        )
        return [encoded]
    (data,) = pillow.save(
        [pillow.to_image(frame) for frame in frames],
        "AVIF",
        quality=quality,
        speed=_SPEED,
        max_threads=thread_count(options.threads),
        subsampling="4:0:0" if frames.shape[-1] == 1 else "4:4:4",
        icc_profile=spec.icc_profile,
        duration=pillow.whole_durations(spec),
        **pillow.metadata_settings(spec),
    )
    return [_with_cicp(bytes(data), cicp) if cicp else data]


def _with_color_tags(spec: ArraySpec, data: bytes) -> ArraySpec:
    """Add the CICP numbers, and note the HDR parts, which Pillow does not tell."""
    header = data[: data.find(b"mdat")]
    if (box := header.find(_CICP_BOX)) >= 0:
        cicp = _CICP.unpack_from(header, box + len(_CICP_BOX))
        spec = spec._replace(color_tags=tags.cicp_tags(*cicp))
    if tags.has_brand(data, b"tmap"):
        spec = tags.leaving_out(spec, tags.GAIN_MAP)
    if b"\0\0\0\x0cclli" in header or b"\0\0\0\x20mdcv" in header:
        spec = tags.leaving_out(spec, tags.LIGHT_LEVELS)
    return spec


def _with_cicp(data: bytes, cicp: tuple[int, int]) -> bytes:
    """Change the boxes in which Pillow always names sRGB. They outrank the coded stream."""
    header, mark, coded = data.partition(b"mdat")
    first, *others = header.split(_CICP_BOX)
    boxes = [_CICP.pack(*cicp) + rest[_CICP.size :] for rest in others]
    return _CICP_BOX.join([first, *boxes]) + mark + coded
