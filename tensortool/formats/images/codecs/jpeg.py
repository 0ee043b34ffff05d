"""JPEG, through simplejpeg, which alone among the libraries reports damaged data."""

import functools
import io
import struct

import numpy as np
import simplejpeg  # type: ignore[import-untyped]

from tensortool.core.resources import Note
from tensortool.core.spec import CMYK, Array, ArraySpec
from tensortool.formats.images.codecs import jpeg_segments as jpeg
from tensortool.formats.images.codecs.jpeg_draft import with_drafts
from tensortool.formats.images.codecs.jpeg_tags import (
    listed_pictures,
    read_tags,
    rest_after,
    with_tags,
)
from tensortool.formats.images.picture import (
    UINT8,
    UINT16,
    Abilities,
    Encoded,
    Picture,
    chosen_frames,
    partial_bits,
    picture_spec,
)
from tensortool.formats.io.stream import Stream
from tensortool.formats.meaning import METADATA, Meaning
from tensortool.formats.options import ReadOptions, WriteOptions


def _check_inks(spec: ArraySpec) -> None:
    if spec.color == CMYK and spec.shape[-1] != 4:
        raise ValueError(f"CMYK has four channels here, not {spec.shape[-1]}")


ABILITIES = {
    "jpeg": Abilities(
        channels=(1, 3),
        colors=(CMYK,),
        meaning=Meaning.RESOLUTION | Meaning.ICC_PROFILE | METADATA,
        settings=("quality",),
        max_side=65500,
        check=_check_inks,
    )
}
_COLOR_SPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}
_DEFAULT_QUALITY = 95
_FULL_CHROMA_QUALITY = 90  # from here up, colour is not subsampled
_FRAME = struct.Struct(">BHHB")  # depth, height, width and channels


def open_picture(stream: Stream, options: ReadOptions, note: Note) -> Picture:
    data = stream.read_rest(options.max_memory)
    header = jpeg.header(data)
    rest = functools.partial(rest_after, header, data, options)
    if options.frame:
        later = listed_pictures(header, data)
        chosen_frames(1 + len(later), options.frame)
        data = data[later[options.frame - 1].start :]
        header = jpeg.header(data)
    frames = [content for marker, content in header if marker in jpeg.FRAMES]
    if not frames:
        raise ValueError("it lacks its header")
    bits, height, width, channels = _FRAME.unpack_from(frames[0])
    if channels not in _COLOR_SPACES or not 8 <= bits <= 16:
        raise ValueError(f"it has {channels} channels of {bits} bits")
    spec = picture_spec(1, height, width, channels, UINT8 if bits == 8 else UINT16)
    if channels == 4 or bits > 8:
        spec = spec._replace(color=CMYK if channels == 4 else None, bits=partial_bits(bits))
    picture = Picture(spec, lambda: _decode(data, channels, options, note), rest=rest)
    picture = read_tags(picture, header, data, options, note)
    return with_drafts(picture, functools.partial(_decode_strictly, channels, data))


def encode(frames: Array, spec: ArraySpec, options: WriteOptions, note: Note) -> Encoded:
    pixels = np.ascontiguousarray(frames[0])
    channels = pixels.shape[-1]
    quality = options.quality or _DEFAULT_QUALITY
    if spec.color == CMYK:
        return [with_tags(_encode_inks(pixels, quality), spec, note)]
    subsampling = "Gray" if channels == 1 else "444" if quality >= _FULL_CHROMA_QUALITY else "420"
    data = simplejpeg.encode_jpeg(pixels, quality, _COLOR_SPACES[channels], subsampling, False)
    return [with_tags(data, spec, note)]


def _encode_inks(pixels: Array, quality: int) -> bytes:
    from PIL import Image

    file = io.BytesIO()
    Image.frombytes("CMYK", pixels.shape[1::-1], pixels.tobytes()).save(
        file, "JPEG", quality=quality
    )
    return file.getvalue()


def _decode(data: bytes, channels: int, options: ReadOptions, note: Note) -> Array:
    try:
        return _decode_strictly(channels, data)
    except ValueError as error:
        from tensortool.formats.images.codecs.jpeg_salvage import salvage

        decode = functools.partial(_decode_strictly, channels)
        return salvage(data, str(error), decode, options, note)


def _decode_strictly(channels: int, data: bytes, height: int = 0, width: int = 0) -> Array:
    """Refuse a file that libjpeg complains of. With a height and a width, it may shrink to them."""
    pixels: Array = simplejpeg.decode_jpeg(
        data, _COLOR_SPACES[channels], min_height=height, min_width=width, strict=True
    )
    # Adobe's programs, and so all others, store ink inverted.
    return np.invert(pixels, out=pixels) if channels == 4 else pixels
