"""Windows bitmaps."""

import io
import struct

import numpy as np
from PIL import BmpImagePlugin, Image

from tensortool.core.resources import Note
from tensortool.core.spec import Array, ArraySpec, Metadata
from tensortool.formats import pillow
from tensortool.formats.format import Abilities, Format, Holds, ReadOptions, WriteOptions
from tensortool.formats.picture import (
    INCHES_PER_METRE,
    Encoded,
    Header,
    PictureFormat,
    has_one_bit,
    per_inch,
    picture_spec,
    resolution_of,
    tagged,
    tolerate,
    whole_dots,
    with_one_bit,
)
from tensortool.steps import color

_GREY_DEPTHS = {"1": 1, "L": 8}
_OS2_HEADER_SIZE = 12
_RESOLUTION_OFFSET, _MOST_DOTS = 38, 2**31 - 1
_PROFILE_OFFSET, _EMBEDDED, _LINKED = 70, b"DEBM", b"KNIL"

_ABILITIES = Abilities(channels=(1, 3, 4), palette="opaque", holds=Holds.RESOLUTION)


def header(data: bytes, options: ReadOptions, note: Note) -> Header:
    image = BmpImagePlugin.BmpImageFile(io.BytesIO(data))
    mode = "L" if image.mode == "1" else image.mode
    spec = picture_spec(1, image.height, image.width, Image.getmodebands(mode))
    if mode == "P":
        spec = spec._replace(palette=_palette_of(image))
    if has_profile := data.startswith((_EMBEDDED, _LINKED), _PROFILE_OFFSET):
        spec = spec.leaving_out("its ICC profile")
    depth = data[24 if data[14] == _OS2_HEADER_SIZE else 28]
    if image.mode == "1":
        spec = with_one_bit(spec)
    start, is_raw = image.tile[0].offset, image.tile[0].codec_name == "raw"
    row_bits = image.width * depth
    raw_size = (row_bits + 31) // 32 * 4 * image.height
    size = raw_size if is_raw else int.from_bytes(data[34:38], "little")

    def decode() -> Array:
        # A program may have told Pillow to take truncated files. The last row needs no padding.
        if len(data) < start + size - (-row_bits % 32) // 8:
            tolerate("it is truncated", "BMP", options, note)
        if _GREY_DEPTHS.get(image.mode, depth) != depth:
            # Pillow infers the depth from a grey palette, and so garbles one shorter than usual.
            import imagecodecs

            return imagecodecs.bmp_decode(data, asrgb=True)[..., 0]
        try:
            image.load()
        except OSError as error:  # the rows before it are there
            tolerate(str(error), "BMP", options, note)
            image.tile = []
        return np.asarray(image if image.mode == mode else image.convert(mode))

    dots = [round(each * INCHES_PER_METRE) for each in image.info.get("dpi", ())]
    profile_size = int.from_bytes(data[130:134], "little") if has_profile else 0
    picture = Header(spec, decode, rest=lambda: data[start + size + profile_size :])
    return tagged(picture, Metadata(), options, per_inch(*dots) if dots else None)


def _palette_of(image: Image.Image) -> bytes:
    assert image.palette is not None
    swatch = Image.new("P", (1, 1))  # asking the image itself would decode it
    swatch.putpalette(image.palette.palette, image.palette.rawmode or image.palette.mode)
    return color.pack(bytes(swatch.getpalette() or ()))


def encode(frames: Array, spec: ArraySpec, options: WriteOptions, note: Note) -> Encoded:
    if has_one_bit(frames, spec):
        (encoded,) = pillow.save([pillow.to_image(frames[0] > 0)], "BMP")
    elif frames.shape[-1] < 4:
        (encoded,) = pillow.save([pillow.to_image(frames[0], spec.palette)], "BMP")
    else:
        import imagecodecs  # Pillow writes a header that does not declare the alpha channel

        encoded = imagecodecs.bmp_encode(np.ascontiguousarray(frames[0]))
    if resolution := resolution_of(spec):
        encoded = bytearray(encoded)
        dots = [whole_dots(each * INCHES_PER_METRE, _MOST_DOTS) for each in resolution]
        struct.pack_into("<2i", encoded, _RESOLUTION_OFFSET, *dots)
    return [encoded]


FORMATS: dict[str, Format] = {"bmp": PictureFormat("bmp", _ABILITIES, header, encode)}
