"""`tensortool upsample`."""

import functools
from typing import Any

from tensortool.cli import options as resize
from tensortool.cli import options as shared
from tensortool.cli import parameters
from tensortool.cli.command import command, option
from tensortool.errors import OptionError

_labels = functools.partial(option, group="Labels")


@command(
    "upsample",
    examples=[
        (
            "Enlarge a picture",
            "tensortool upsample photo.jpg --scale-factor 2 --mode bicubic -o large.png",
        ),
        (
            "Give a label mask the size of its photograph",
            "tensortool upsample mask.png --size-from photo.jpg --mode nearest-exact -o full.png",
        ),
        (
            "Give a CT voxels of 1 mm",
            "tensortool upsample ct.nii.gz --spacing 1 --mode trilinear -o fine.nii.gz",
        ),
        (
            "Resize a data set",
            "tensortool upsample photos/ -r --short-side 256 --mode bilinear --antialias -o small/",
        ),
    ],
)
@resize.size("--size", "--output-size")
@resize.size_option(
    "--spacing",
    type=parameters.factors,
    metavar="S[,S]",
    help="The new distance between samples, in the file's own unit.",
)
@resize.size_option(
    "--like", type=shared.PATH, metavar="FILE", help="Resample onto the grid of this file."
)
@resize.size_option(
    "--fill",
    type=float,
    metavar="V",
    help="The value where that grid lies beyond the input. By default no-data, or else 0.",
)
@resize.mode(default="nearest, or for labels nearest-exact")
@resize.filter_option("--antialias", is_flag=True, help="Widen the filter when shrinking.")
@resize.filter_option(
    "--premultiply-alpha", is_flag=True, help="Weight colours by alpha, to avoid halos."
)
@resize.arithmetic
@_labels(
    "--labels",
    is_flag=True,
    help="Take the values as labels: the one with the most weight under the filter wins.",
)
@_labels(
    "--argmax",
    type=parameters.axis,
    metavar="AXIS",
    help="Resize class scores, and write the index of the first maximum along this axis.",
)
@_labels(
    "--palette-from",
    type=shared.PATH,
    metavar="FILE",
    help="Colour the labels with the palette of this picture.",
)
@shared.axis_choice
@shared.transform
def upsample(**options: Any) -> None:
    """Resize arrays and images, up or down.

    Resizes one to three axes, as torch.nn.functional.interpolate does. Give one of the sizes.
    This command is also called resize.
    """
    from tensortool.cli.job import run_job
    from tensortool.ops.axes import check_axes
    from tensortool.ops.resize import Resize

    sizes = [options[name] for name in ("size", "scale_factor", "size_from", "spacing", "like")]
    sizes.append(options["short_side"] or options["long_side"])
    given = sum(size is not None for size in sizes)
    if not given and options["overlay"]:
        options |= {"size_from": options["overlay"], "size_flag": "--overlay"}
    elif given != 1:
        raise OptionError(
            "give one of --size, --scale-factor, --short-side or --long-side, --size-from, "
            "--spacing and --like"
        )
    operator: Any = Resize.of(
        **resize.keywords(options),
        **{name: options[name] for name in ("premultiply_alpha", "dtype", "argmax")},
    )
    if options["palette_from"] is not None:
        from tensortool.batch.companions import read_palette

        operator = operator._replace(palette=read_palette(options["palette_from"]))
    spacing, like, fill = options["spacing"], options["like"], options["fill"]
    if (spacing, like, fill) != (None, None, None):
        from tensortool.ops.grids import Regrid

        operator = Regrid.of(operator, spacing, like is not None, fill)
        # The file of --like is found and read for each input, just as that of --size-from is.
        options |= {"size_from": like, "size_flag": "--like"}
    check_axes(options["axes"], operator)
    run_job(operator, options)
