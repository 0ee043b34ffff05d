"""From a stored picture of any format to an input: upright, with its palette kept or applied."""

from tensortool.core.pipeline import Input
from tensortool.core.resources import Note
from tensortool.core.spec import Array
from tensortool.formats.images.palette import ExpandPalette
from tensortool.formats.images.picture import BandedPicture, Picture, decoding_errors
from tensortool.formats.io.stream import Stream
from tensortool.formats.options import ReadOptions
from tensortool.formats.registry import Format
from tensortool.formats.source import DecodedSource


def open_image(format: Format, stream: Stream, options: ReadOptions, note: Note) -> Input:
    """Read an image's headers. Its pixels wait until the source is read."""
    codec = format.load()
    with decoding_errors(format.name):
        picture: Picture | BandedPicture = codec.open_picture(stream, options, note)
        spec = picture.spec
        if min(spec.shape, default=1) < 1:  # this also trips over a length that is no number
            raise ValueError("it has no pixels")
    return _as_input(picture, format, options, note)


def _as_input(
    picture: Picture | BandedPicture, format: Format, options: ReadOptions, note: Note
) -> Input:
    spec = picture.spec
    if isinstance(picture, BandedPicture):
        source, steps = picture.source, picture.steps
    else:
        source, steps = DecodedSource(spec, lambda: _decode(picture, format)), ()
    if picture.orientation != 1 and not options.ignore_orientation:
        from tensortool.formats.images.orientation import upright

        steps += upright(spec, picture.orientation)
    if spec.palette is not None and not _keeps_palette(options, note):
        steps += (ExpandPalette.of(spec.palette, len(spec.shape)),)
    if isinstance(picture, BandedPicture) or (shrink := picture.draft) is None:
        return Input(source, steps, format.name)

    def draft(divisor: int) -> Input:
        return _as_input(shrink(divisor), format, options, note)

    return Input(source, steps, format.name, draft=draft)


def _decode(picture: Picture, format: Format) -> Array:
    shape, dtype = picture.spec.shape, picture.spec.dtype
    with decoding_errors(format.name):
        pixels = picture.decode()
        if pixels.shape == shape and pixels.dtype == dtype:
            return pixels
        lengths = tuple([length for length in shape if length != 1])
        if pixels.squeeze().shape != lengths or pixels.dtype != dtype:
            raise ValueError(
                f"its header declares {shape} of {dtype}, "
                f"but it holds {pixels.shape} of {pixels.dtype}"
            )
    return pixels.reshape(shape)


def _keeps_palette(options: ReadOptions, note: Note) -> bool:
    if options.palette is not None:
        return options.palette == "keep"
    if not options.keeps_labels:
        note("the palette is expanded to colour; --labels or --palette keep takes its indices")
    return options.keeps_labels
