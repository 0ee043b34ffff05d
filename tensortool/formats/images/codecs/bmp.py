"""Windows bitmaps."""

import io
import struct

import numpy as np
from PIL import BmpImagePlugin

from tensortool.core.resources import Note
from tensortool.core.spec import Array, ArraySpec
from tensortool.formats.images import pillow, tags
from tensortool.formats.images.picture import Abilities, Encoded, Picture
from tensortool.formats.io.stream import Stream
from tensortool.formats.meaning import Meaning
from tensortool.formats.options import ReadOptions, WriteOptions

ABILITIES = {"bmp": Abilities(channels=(1, 3, 4), palette="opaque", meaning=Meaning.RESOLUTION)}
_GREY_DEPTHS = {"1": 1, "L": 8}
_OS2_HEADER_SIZE = 12
_RESOLUTION_OFFSET, _MOST_DOTS = 38, 2**31 - 1


def open_picture(stream: Stream, options: ReadOptions, note: Note) -> Picture:
    data = stream.read_rest(options.max_memory)
    image = BmpImagePlugin.BmpImageFile(io.BytesIO(data))
    picture = pillow.open_picture(image, options, note)
    depth = data[24 if data[14] == _OS2_HEADER_SIZE else 28]
    if _GREY_DEPTHS.get(image.mode, depth) == depth:
        return picture
    # Pillow infers the depth from a grey palette, and so garbles one that is shorter than usual.
    import imagecodecs

    return picture._replace(decode=lambda: imagecodecs.bmp_decode(data, asrgb=True)[..., 0])


def encode(frames: Array, spec: ArraySpec, options: WriteOptions, note: Note) -> Encoded:
    if frames.shape[-1] < 4:
        (encoded,) = pillow.save([pillow.to_image(frames[0], spec.palette)], "BMP")
    else:
        import imagecodecs  # Pillow writes a header that does not declare the alpha channel

        encoded = imagecodecs.bmp_encode(np.ascontiguousarray(frames[0]))
    if resolution := tags.resolution_of(spec):
        encoded = bytearray(encoded)
        dots = [tags.whole_dots(each * tags.INCHES_PER_METRE, _MOST_DOTS) for each in resolution]
        struct.pack_into("<2i", encoded, _RESOLUTION_OFFSET, *dots)
    return [encoded]
