"""Add what a TIFF's tags say that its values mean: coordinates, bands, no-data and resolution."""

import math

from tifffile import TiffPage

from tensortool.core.coordinates import Coordinates, Placement
from tensortool.core.spec import ArraySpec
from tensortool.formats.images import tags
from tensortool.formats.images.codecs.tiff import channels, geo, microscopy
from tensortool.formats.images.codecs.tiff.compression import storage_of
from tensortool.formats.images.codecs.tiff.metadata import with_metadata
from tensortool.formats.images.codecs.tiff.pages import color_table
from tensortool.formats.images.codecs.tiff.series import ChosenPages, is_slide
from tensortool.formats.images.exif import UNITS_PER_INCH
from tensortool.formats.options import ReadOptions


def with_meaning(
    spec: ArraySpec, found: ChosenPages, page: TiffPage, options: ReadOptions
) -> ArraySpec:
    """Describe pages like `page`. A coarser level takes its tags from the finest."""
    is_level = found.base not in found.pages
    tagged = (
        found.base
        if is_level or (not geo.is_geotiff(page) and geo.is_geotiff(found.base))
        else page
    )
    file, names, kind = page.parent, spec.names or (), found.series and found.series.kind
    spec = spec._replace(
        nodata=channels.read_nodata(tagged),
        channels=channels.read_channels(tagged),
        coordinates=_resolution(tagged, names),
        storage=storage_of(page),
    )
    spec = with_metadata(spec, tagged, options)
    if geo.is_geotiff(tagged):
        plane = geo.read_coordinates(tagged)
        axes = map({"H": 0, "W": 1}.get, map(str, names))
        spec = _with_color_table(spec._replace(coordinates=plane.of_axes(axes)), page, options)
    elif kind == "ome" or (kind == "shaped" and file.is_ome):
        spec = microscopy.describe_ome(spec, file, found.number)
    elif kind == "imagej":
        spec = microscopy.describe_imagej(spec, file, found.base)
    elif is_slide(file):
        spec = microscopy.describe_slide(spec, tagged)
    elif kind == "stk":
        spec = microscopy.describe_metamorph(spec, file)
    elif set(names[: names.index("H")]) & set("TZC"):
        spec = spec._replace(storage=spec.storage._replace(flavor=microscopy.NAMED_STACK))
    steps = tagged.imagelength / page.imagelength, tagged.imagewidth / page.imagewidth
    return spec.moved({names.index(n): Placement(s) for n, s in zip("HW", steps, strict=True)})


def _with_color_table(spec: ArraySpec, page: TiffPage, options: ReadOptions) -> ArraySpec:
    """Take a GeoTIFF's colour table as its palette, though GDAL has left the band marked grey."""
    if spec.palette is not None or (table := color_table(page)) is None:
        return spec
    # A blend of such values is still a blend of greys, as other readers of TIFF have it.
    is_wanted = options.keeps_labels or options.palette
    if is_wanted and page.samplesperpixel == 1 and spec.dtype.name == "uint8":
        return spec._replace(palette=table)
    return tags.leaving_out(spec, "its colour table")


def _resolution(page: TiffPage, names: tuple[str | None, ...]) -> Coordinates | None:
    if not ("XResolution" in page.tags and "YResolution" in page.tags):
        return None
    try:
        across, down = (dots * UNITS_PER_INCH[page.resolutionunit] for dots in page.resolution)
    except (KeyError, TypeError, ValueError, ZeroDivisionError):  # no unit, or a damaged tag
        return None
    # Many programs write 1 for "not known".
    is_known = (across, down) != (1, 1) and 0 < across * down < math.inf
    return Coordinates.of_resolution(names, across, down) if is_known else None
