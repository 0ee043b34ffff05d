"""From a stored picture of any format to an input: upright, with its palette kept or applied."""

import re

from tensortool.core.pipeline import Input
from tensortool.core.resources import Note
from tensortool.core.spec import Array
from tensortool.errors import FormatError
from tensortool.formats.images import tags
from tensortool.formats.images.palette import ExpandPalette
from tensortool.formats.images.picture import BandedPicture, Picture, decoding_errors
from tensortool.formats.io.stream import Stream
from tensortool.formats.options import ReadOptions
from tensortool.formats.registry import FORMATS, NPY, Format
from tensortool.formats.source import DecodedSource

_PADDING = b"\0\xff \t\r\n"
_OPENING_LENGTH = 8


def open_image(format: Format, stream: Stream, options: ReadOptions, note: Note) -> Input:
    """Read an image's headers. Its pixels wait until the source is read."""
    codec, opening = format.load(), stream.peek(_OPENING_LENGTH)
    with decoding_errors(format.name):
        picture: Picture | BandedPicture = codec.open_picture(stream, options, note)
        spec = picture.spec
        if min(spec.shape, default=1) < 1:  # this also trips over a length that is no number
            raise ValueError("it has no pixels")
        if isinstance(picture, Picture) and (stream.path is None or options.in_place):
            picture = _accounting_for_rest(picture, opening, options)
    return _as_input(picture, format, options, note)


def _accounting_for_rest(picture: Picture, opening: bytes, options: ReadOptions) -> Picture:
    """Refuse a pipe that goes on with another picture, and list what replacing a file drops."""
    rest = picture.rest()
    if options.in_place:
        others = [tags.OTHER_PICTURES] if options.frame is not None else []
        trailer = ["the bytes after its end"] if rest.strip(_PADDING) else []
        return picture._replace(spec=tags.leaving_out(picture.spec, *others, *trailer))
    # A picture from the same program opens alike, and so is found behind any trailer.
    if rest and (opening in rest or _begins_picture(rest)):
        raise FormatError(
            "it holds several pictures, one after another",
            hint="save them as files and name their folder, or pipe them as .npy arrays",
        )
    return picture


def _begins_picture(data: bytes) -> bool:
    """Tell whether a picture or an array follows, after any padding."""
    magics = [each.magic for each in FORMATS if each.magic and (each.is_image or each is NPY)]
    return bool(re.match(b"(?s)[%s]*?(?:%s)" % (_PADDING, b"|".join(magics)), data))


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
