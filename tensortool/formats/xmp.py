"""Keeping the XMP and the text that an output carries true of its new pixels."""

import re
from collections.abc import Iterable

from tensortool.core.resources import Loss, Note
from tensortool.core.spec import Metadata

# XMP properties, and ImageMagick's keywords, that tell of the old pixels or of lost attachments.
_STALE_XMP = (
    rb"(?:tiff:(?:Orientation|Image(?:Width|Length)|[XY]Resolution|ResolutionUnit)"
    rb"|exif:Pixel[XY]Dimension|x[am]p:Thumbnails|xmpNote:HasExtendedXMP|hdrgm:\w+"
    rb"|G?Container:Directory|G?Camera:(?:MotionPhoto|MicroVideo)\w*)"
)
_STALE_KEYWORD = (
    r"Thumb::Image::\w+|(?:exif|tiff):(?:thumbnail:.*|Orientation|[XY]Resolution|ResolutionUnit"
    r"|Pixel[XY]Dimension|(?:Exif)?Image(?:Width|Length|Height))"
)
# XMP properties that count pixels: a panorama's place on its sphere, and the picture that regions
# such as faces were found in. Of each kind, those across and those down, the picture's own first.
_XMP_LENGTHS = (
    (
        (b"GPano:CroppedAreaImageWidthPixels", b"GPano:(?:FullPanoWidth|CroppedAreaLeft)Pixels"),
        (b"GPano:CroppedAreaImageHeightPixels", b"GPano:(?:FullPanoHeight|CroppedAreaTop)Pixels"),
    ),
    (
        (rb"AppliedToDimensions\b[^/]*?(?:</[^/]*?){0,2}?stDim:w",),
        (rb"AppliedToDimensions\b[^/]*?(?:</[^/]*?){0,2}?stDim:h",),
    ),
)
_XMP_NUMBER = rb"""((?<!/)(?:%s)\s*(?:=\s*["']|>)\s*)(-?\d{1,9})\b"""


def without_stale(metadata: Metadata) -> Metadata:
    """Remove from XMP and text what tells of the old pixels."""
    text = tuple(pair for pair in metadata.text if not re.fullmatch(_STALE_KEYWORD, pair[0]))
    return metadata._replace(xmp=metadata.xmp and _without(_STALE_XMP, metadata.xmp), text=text)


def with_true_sizes(xmp: bytes, width: int, height: int, note: Note) -> bytes:
    """Scale the numbers that count pixels, which is right if the picture has kept its shape."""
    for across, down in _XMP_LENGTHS:
        found = (re.search(_XMP_NUMBER % names[0], xmp) for names in (across, down))
        old_width, old_height = (int(match[2]) if match else 0 for match in found)
        if min(old_width, old_height) < 1:
            continue
        if abs(width * old_height - height * old_width) <= max(old_width, old_height):
            xmp = _scaled(_scaled(xmp, across, width / old_width), down, height / old_height)
        elif across[0].startswith(b"GPano"):  # regions still say truly what they were found in
            note(Loss("the picture has another shape, so XMP's panorama is dropped"))
            xmp = _without(rb"GPano:\w+", xmp)
    return xmp


def _scaled(xmp: bytes, names: Iterable[bytes], factor: float) -> bytes:
    pattern = _XMP_NUMBER % b"|".join(names)
    return re.sub(pattern, lambda match: b"%s%d" % (match[1], round(int(match[2]) * factor)), xmp)


def _without(names: bytes, xmp: bytes) -> bytes:
    """Remove properties, which may be written as attributes or as elements."""
    xmp = re.sub(rb"""\s%s\s*=\s*(?:"[^"]*"|'[^']*')""" % names, b"", xmp)
    return re.sub(rb"(?s)<(%s)(?:\s[^<>]*)?(?:/>|>.*?</\1>)" % names, b"", xmp)
