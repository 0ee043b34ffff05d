"""WebP, still or animated. It is written losslessly unless a quality is given."""

import io

from PIL import WebPImagePlugin

from tensortool.core.resources import Note
from tensortool.core.spec import Array, ArraySpec
from tensortool.formats.images import pillow
from tensortool.formats.images.picture import Abilities, Encoded, Picture
from tensortool.formats.io.stream import Stream
from tensortool.formats.meaning import Meaning
from tensortool.formats.options import ReadOptions, WriteOptions

ABILITIES = {
    "webp": Abilities(
        channels=(3, 4),
        frames="animation",
        meaning=Meaning.ICC_PROFILE | Meaning.EXIF | Meaning.XMP,
        settings=("quality", "compression"),
        max_side=16383,
    )
}
_FAST_LEVEL = 1


def open_picture(stream: Stream, options: ReadOptions, note: Note) -> Picture:
    image = WebPImagePlugin.WebPImageFile(io.BytesIO(stream.read_rest(options.max_memory)))
    return pillow.open_picture(image, options, note, plays=image.info["loop"])


def encode(frames: Array, spec: ArraySpec, options: WriteOptions, note: Note) -> Encoded:
    level = _FAST_LEVEL if options.compression is None else options.compression
    if options.quality is None:  # libwebp then takes its quality as the effort to spend
        settings = {"lossless": True, "quality": 11 * level, "method": (2 * level + 1) // 3}
    else:
        settings = {"quality": options.quality}
    encoded = pillow.save(
        [pillow.to_image(frame) for frame in frames],
        "WEBP",
        exact=options.quality is None,  # keeps the colour of transparent pixels
        icc_profile=spec.icc_profile,
        duration=pillow.whole_durations(spec),
        loop=spec.plays,
        **pillow.metadata_settings(spec),
        **settings,
    )
    if len(frames) > 1:
        _note_animation_losses(frames, encoded, options, note)
    return encoded


def _note_animation_losses(
    frames: Array, encoded: Encoded, options: WriteOptions, note: Note
) -> None:
    if WebPImagePlugin.WebPImageFile(io.BytesIO(encoded[0])).n_frames < len(frames):
        note("WebP merges a frame that repeats the one before, and adds up their durations")
    if options.quality is None and frames.shape[-1] == 4 and frames[frames[..., 3] == 0].any():
        note("an animated WebP drops the colour of pixels that are wholly transparent")
