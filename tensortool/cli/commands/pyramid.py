"""`tensortool pyramid`."""

import functools
from typing import Any

import click

from tensortool.cli import options as shared
from tensortool.cli import parameters
from tensortool.cli.main import command, option

_level_option = functools.partial(option, group="Levels")
# The options of other commands that would draw or rearrange the first level.
_UNUSED = dict.fromkeys(("output_layout", "opacity"))


@command(
    "pyramid",
    examples=[
        ("Write OME-Zarr", "tensortool pyramid stack.ome.tif -o stack.ome.zarr"),
        ("Write a cloud-optimised GeoTIFF", "tensortool pyramid dem.tif -o cog.tif"),
        ("Write OME-TIFF", "tensortool pyramid slide.svs -o slide.ome.tif"),
    ],
)
@_level_option(
    "--levels",
    type=click.IntRange(1),
    metavar="N",
    help="How many, with the full size. By default until one fits in a chunk.",
)
@_level_option(
    "--chunks",
    type=parameters.lengths,
    metavar="N[,N]",
    help="A chunk's or a tile's length on each axis of the output, or on each spatial one.",
)
@_level_option(
    "--shards",
    type=parameters.lengths,
    metavar="N[,N]",
    help="The same for the files of OME-Zarr 0.5, each of which then holds many chunks.",
)
@_level_option(
    "--ome-version", type=click.Choice(["0.4", "0.5"]), help="Of OME-Zarr. By default 0.5."
)
@shared.labels("Levels")
@shared.axis_choice
@shared.files("The .zarr, .ome.tif or .tif to write, or the directory for many inputs.")
@shared.reading
@option(
    "--format",
    type=click.Choice(["zarr", "tif", "tiff"]),
    group="Writing",
    help="The format, instead of the suffix's.",
)
@shared.dtype
@shared.lossless_writing
@shared.overwrite
@shared.running
def pyramid(**options: Any) -> None:
    """Write an image with ever smaller copies, for viewers.

    Each level halves the one before: by the mean, or for labels the majority. The output is
    OME-Zarr, OME-TIFF or a cloud-optimised GeoTIFF, and the input is read once.
    """
    from tensortool.cli.job import run_job
    from tensortool.formats.format import PyramidOptions
    from tensortool.ops.pyramid import Pyramid

    asked = PyramidOptions.of(*map(options.get, ("levels", "chunks", "shards", "ome_version")))
    operator = Pyramid.of(
        options["labels"], options["palette"] == "keep", options["nodata"] == "none"
    )
    own = {"choose": operator.for_input, "pyramid": asked, "makes_pyramids": True}
    run_job(operator, options | _UNUSED | own)
