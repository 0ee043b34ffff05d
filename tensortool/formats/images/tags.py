"""Put what a picture file says besides its pixels into the picture's spec."""

import math
import re
from collections.abc import Iterable

from tensortool.core.coordinates import Coordinates
from tensortool.core.spec import ArraySpec, ColorTags, Metadata
from tensortool.formats.images.exif import Exif
from tensortool.formats.images.picture import Picture
from tensortool.formats.meaning import metadata_kinds
from tensortool.formats.options import ReadOptions

GAIN_MAP = "an HDR gain map"
MOTION = "the video of a motion photo"
LIGHT_LEVELS = "HDR light levels"
OTHER_PICTURES = "further pictures"
ASPECT = "the aspect ratio of its pixels"
INCHES_PER_METRE = 1 / 0.0254
SRGB = (1, 13)
UNSPECIFIED = 2  # of primaries, or of a transfer function

# Properties that tell of the old pixels, or of attachments that are not carried.
_STALE_XMP = (
    rb"(?:tiff:(?:Orientation|Image(?:Width|Length)|[XY]Resolution|ResolutionUnit)"
    rb"|exif:Pixel[XY]Dimension|x[am]p:Thumbnails|xmpNote:HasExtendedXMP|hdrgm:\w+"
    rb"|G?Container:Directory|G?Camera:(?:MotionPhoto|MicroVideo)\w*)"
)
_STALE_XMP_ATTRIBUTE = rb"\s" + _STALE_XMP + rb"""\s*=\s*(?:"[^"]*"|'[^']*')"""
_STALE_XMP_ELEMENT = rb"(?s)<(" + _STALE_XMP + rb")(?:\s[^<>]*)?(?:/>|>.*?</\1>)"


def tagged(
    picture: Picture,
    metadata: Metadata,
    options: ReadOptions,
    resolution: tuple[float, float] | None = None,
) -> Picture:
    """Add a file's orientation, resolution and metadata. `resolution` outranks the EXIF's."""
    spec, orientation = picture.spec, picture.orientation
    if not (resolution or any(metadata)):
        return picture
    block, xmp, text = metadata
    if block:
        exif = Exif(block)
        orientation, resolution = exif.orientation, resolution or exif.resolution
        if not exif.is_descriptive:
            block = None
        elif options.keep_metadata:
            block = exif.without_stale()
    if resolution and all(0 < dots < math.inf for dots in resolution):
        spec = spec._replace(coordinates=Coordinates.of_resolution(spec.names or (), *resolution))
    spec = with_metadata(spec, Metadata(block or None, xmp or None, text), options)
    return picture._replace(spec=spec, orientation=orientation)


def with_metadata(spec: ArraySpec, metadata: Metadata, options: ReadOptions) -> ArraySpec:
    """Keep the metadata if the user asked for that, and otherwise record that it is left out."""
    xmp = metadata.xmp
    if xmp and re.search(rb"Camera:(?:MotionPhoto|MicroVideo)\W{1,3}1", xmp):
        spec = leaving_out(spec, MOTION)
    if not (options.keep_metadata and any(metadata)):
        return leaving_out(spec, *metadata_kinds(metadata))
    return spec._replace(metadata=metadata._replace(xmp=xmp and _without_stale(xmp)))


def leaving_out(spec: ArraySpec, *parts: str) -> ArraySpec:
    """Record parts of the file that are not read."""
    return spec._replace(left_out=tuple(dict.fromkeys(spec.left_out + parts))) if parts else spec


def unread(kind: str, names: Iterable[str | bytes]) -> list[str]:
    """Name chunks, boxes or attributes for `leaving_out`. Their names may hold any bytes."""
    return [f"the {kind} {ascii(name).removeprefix('b')}" for name in names]


def cicp_tags(primaries: int, transfer: int) -> ColorTags | None:
    """Return CICP numbers as colour tags, or None for those that encoders write by default."""
    is_default = primaries in (SRGB[0], UNSPECIFIED) and transfer in (SRGB[1], UNSPECIFIED)
    return None if is_default else ColorTags(cicp=(primaries, transfer))


def resolution_of(spec: ArraySpec) -> tuple[float, float] | None:
    """Return the dots per inch, across and down, of a spec whose axes end with H, W and C."""
    if spec.coordinates is None or not spec.coordinates.is_resolution:
        return None
    down, across = spec.coordinates.rulers[-3:-1]
    if not (down and across and down.spacing and across.spacing):
        return None
    return 1 / abs(across.spacing), 1 / abs(down.spacing)


def per_inch(x: float, y: float) -> tuple[float, float]:
    """Convert whole dots per metre. 11,811 is the nearest to 300 dpi, and so means just that."""

    def convert(dots: float) -> float:
        nearest = round(dots / INCHES_PER_METRE)
        is_whole = abs(nearest * INCHES_PER_METRE - dots) < 1
        return nearest if is_whole and nearest else dots / INCHES_PER_METRE

    return convert(x), convert(y)


def whole_dots(dots: float, most: int) -> int:
    return max(1, round(min(dots, most)))


def _without_stale(xmp: bytes) -> bytes:
    return re.sub(_STALE_XMP_ELEMENT, b"", re.sub(_STALE_XMP_ATTRIBUTE, b"", xmp))
