"""AVIF, still or animated: Pillow for 8 bits and all metadata, imagecodecs for 10 and 12 bits."""

import math
import struct

import numpy as np

# The plugin's class takes its threads from a global, rewrites EXIF and warns of it. So its decoder
# is used directly.
from PIL import _avif

from tensortool.core.resources import Loss, Note, check_memory
from tensortool.core.spec import Array, ArraySpec, Metadata
from tensortool.errors import FormatError
from tensortool.formats import animation, iso_boxes, pillow
from tensortool.formats.fit import UINT16
from tensortool.formats.format import Abilities, Format, Holds, ReadOptions, WriteOptions
from tensortool.formats.picture import (
    GAIN_MAP,
    OTHER_PICTURES,
    Encoded,
    Header,
    PictureFormat,
    chosen_frames,
    cicp_tags,
    picture_spec,
    tagged,
)
from tensortool.system.threads import thread_count

_MAX_PIXELS = 16384**2  # libavif reads no more

_DEFAULT_QUALITY = 90
_LOSSLESS = 100
_SPEED = 8
_CICP_BOX = b"\0\0\0\x13colrnclx"
_CICP = struct.Struct(">HH")
_HIGH_DEPTH, _TWELVE_BITS = 0x40, 0x20  # flags in the third byte of the av1C box
_CROP = struct.Struct(">4IiIiI")  # as ratios: width, height, and the offsets of the centre


def _check(spec: ArraySpec) -> None:
    if (pixels := math.prod(spec.shape[-3:-1])) > _MAX_PIXELS:
        raise FormatError(f"AVIF holds at most {_MAX_PIXELS} pixels, not {pixels}", "write .tif")
    if spec.bits and spec.durations:
        raise FormatError("an animated AVIF is written in 8 bits only", "add --normalize LO,HI")


def header(data: bytes, options: ReadOptions, note: Note) -> Header:
    end = iso_boxes.end_of_file(data)
    data, rest = data[:end], data[end:]
    decoder = _avif.AvifDecoder(data, "auto", thread_count(options.threads))
    (width, height), count, mode, profile, block, orientation, xmp = decoder.get_info()
    chosen, items = chosen_frames(count, options.frame), iso_boxes.Items(data)
    properties, shape = items.primary_properties(), (height, width, len(mode))
    rows, columns = _crop(properties.get(b"clap"), height, width)
    sides = rows.stop - rows.start, columns.stop - columns.start
    spec = picture_spec(len(chosen), *sides, len(mode))

    def decode_frame(number: int) -> tuple[Array, float]:
        samples, rate, _, ticks = decoder.get_frame(number)
        pixels = np.frombuffer(samples, np.uint8).reshape(shape)
        return pixels[rows, columns], float(round(1000 * ticks / rate))

    def decode_deep() -> Array:
        import imagecodecs

        # Asked for one frame of several, imagecodecs 2026.3 overruns its buffer.
        check_memory("the picture", count * math.prod(shape) * UINT16.itemsize, options.max_memory)
        pixels: Array = imagecodecs.avif_decode(data).reshape(count, height, width, -1)
        pixels = pixels[chosen.start : chosen.stop, rows, columns]
        is_grey_alpha = mode == "RGBA" and pixels.shape[-1] == 2  # Pillow calls that RGBA
        return pixels[..., [0, 0, 0, 1]] if is_grey_alpha else pixels

    picture = Header(spec, lambda: decode_frame(0)[0])
    if count > 1:
        picture = animation.stacked(map(decode_frame, range(count)), chosen, spec, options)
    spec = _with_color_tags(picture.spec._replace(icc_profile=profile or None), data)
    flags = properties[b"av1C"][2] if b"av1C" in properties else data[data.index(b"av1C") + 6]
    if flags & _HIGH_DEPTH:
        spec = spec._replace(dtype=UINT16, bits=12 if flags & _TWELVE_BITS else 10)
        picture = picture._replace(decode=decode_deep)
    spec = iso_boxes.account(spec, data, options)
    if items.count_other_pictures() > (mode == "RGBA") + 2 * (GAIN_MAP in spec.left_out):
        spec = spec.leaving_out(OTHER_PICTURES)  # a gain map is two items
    picture = tagged(picture._replace(spec=spec), Metadata(block, xmp), options)
    # The container's rotation and mirroring count, and not the EXIF's.
    return picture._replace(orientation=orientation, rest=lambda: rest, frame_count=count)


def _crop(clap: memoryview | None, height: int, width: int) -> tuple[slice, slice]:
    """Return the rows and the columns of the clean aperture, which comes before any rotation."""
    if clap is None:
        return slice(0, height), slice(0, width)
    terms = _CROP.unpack(clap)
    across, down, right, lower = (terms[at] / terms[at + 1] for at in range(0, len(terms), 2))

    def side(length: int, kept: float, offset: float, rounding: float) -> slice:
        start = math.floor(offset + (length - kept) / 2 + rounding)
        return slice(max(start, 0), min(start + round(kept), length))

    # libheif rounds the top to the nearest row, and the left down.
    return side(height, down, lower, 0.5), side(width, across, right, 0)


def encode(frames: Array, spec: ArraySpec, options: WriteOptions, note: Note) -> Encoded:
    quality = options.quality or _DEFAULT_QUALITY
    is_still = len(frames) == 1
    cicp = spec.color_tags and spec.color_tags.cicp
    needs_pillow = spec.icc_profile or spec.metadata
    if spec.bits or (quality == _LOSSLESS and is_still and not needs_pillow):
        import imagecodecs

        if spec.icc_profile:
            note(Loss("the ICC profile is dropped from an AVIF of over 8 bits"))
        if spec.metadata:
            note(Loss("EXIF and XMP are dropped from an AVIF of over 8 bits"))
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
    from PIL import AvifImagePlugin  # noqa: F401  # or saving would import every plugin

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
    """Add the CICP numbers, which Pillow does not tell."""
    header = data[: data.find(b"mdat")]
    if (box := header.find(_CICP_BOX)) >= 0:
        cicp = _CICP.unpack_from(header, box + len(_CICP_BOX))
        spec = spec._replace(color_tags=cicp_tags(*cicp))
    return spec


def _with_cicp(data: bytes, cicp: tuple[int, int]) -> bytes:
    """Change the boxes in which Pillow always names sRGB. They outrank the coded stream."""
    header, mark, coded = data.partition(b"mdat")
    first, *others = header.split(_CICP_BOX)
    boxes = [_CICP.pack(*cicp) + rest[_CICP.size :] for rest in others]
    return _CICP_BOX.join([first, *boxes]) + mark + coded


_ABILITIES = Abilities(
    channels=(1, 3, 4),
    frames="animation",
    holds=Holds.ICC_PROFILE | Holds.CICP | Holds.EXIF | Holds.XMP,
    settings=("quality",),
    bits=(10, 12),
    max_side=32768,
    check=_check,
)
FORMATS: dict[str, Format] = {"avif": PictureFormat("avif", _ABILITIES, header, encode)}
