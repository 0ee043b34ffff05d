"""`tensortool upsample`."""

import functools
from typing import Any

import click

from tensortool.cli.command import command, option
from tensortool.cli.options import parameters
from tensortool.cli.options import shared as options
from tensortool.errors import OptionError
from tensortool.ops.modes import MODES
from tensortool.plan.conventions import CONVENTION_NAMES, convention_named

_size = functools.partial(option, group="Size (give one)")
_filter = functools.partial(option, group="Filter")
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
            "Resample a volume",
            "tensortool upsample scan.npy --size 32,64,64 --mode trilinear -o resampled.npy",
        ),
        (
            "Give a CT voxels of 1 mm",
            "tensortool upsample ct.nii.gz --spacing 1 --mode trilinear -o fine.nii.gz",
        ),
        (
            "Prepare a data set",
            "tensortool upsample photos/ -r --short-side 256 --mode bilinear --antialias -o small/",
        ),
    ],
)
@_size(
    "--size",
    "--output-size",
    type=parameters.sizes,
    metavar="H,W",
    help="The new lengths, height before width. One number is for every axis; none keeps an axis.",
)
@_size(
    "--scale-factor",
    type=parameters.factors,
    metavar="F[,F]",
    help="What to multiply the lengths by. They are rounded down.",
)
@_size(
    "--short-side",
    type=click.IntRange(1),
    metavar="N",
    help="The new length of the shortest axis; the others keep their proportion.",
)
@_size(
    "--long-side",
    type=click.IntRange(1),
    metavar="N",
    help="The same for the longest axis. With --short-side, the most that it may become.",
)
@_size(
    "--size-from",
    type=options.PATH,
    metavar="FILE",
    help="Take the lengths from this file, or from each input's namesake in this directory.",
)
@_size(
    "--spacing",
    type=parameters.factors,
    metavar="S[,S]",
    help="The new distance between samples, in the file's own unit.",
)
@_size(
    "--like",
    type=options.PATH,
    metavar="FILE",
    help="Resample onto the grid of this file, or of each input's namesake in this directory.",
)
@_filter(
    "--mode",
    type=click.Choice(MODES, case_sensitive=False),
    metavar="MODE",
    help=f"One of {', '.join(MODES)}. By default nearest, or for labels nearest-exact.",
)
@_filter("--antialias", is_flag=True, help="Widen the filter when shrinking.")
@_filter("--align-corners", is_flag=True, help="Line up the centres of the corner samples.")
@_filter(
    "--recompute-scale-factor",
    is_flag=True,
    help="Space the samples by the rounded size, not by the scale factor.",
)
@_filter(
    "--fill",
    type=float,
    metavar="V",
    help="The value where the grid of --like lies beyond an input with no no-data value.",
)
@_filter("--premultiply-alpha", is_flag=True, help="Weight colours by alpha, to avoid halos.")
@_filter(
    "--convention",
    default="torch",
    metavar="NAME",
    shell_complete=parameters.completing(CONVENTION_NAMES),
    help=f"Whose arithmetic to reproduce: {', '.join(CONVENTION_NAMES)}. By default torch.",
)
@_filter(
    "--attribute",
    multiple=True,
    metavar="NAME=VALUE",
    help="An attribute of ONNX's Resize. May be repeated.",
)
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
    type=options.PATH,
    metavar="FILE",
    help="Colour the labels with the palette of this picture.",
)
@options.axis_choice
@options.draft
@options.transform
def upsample(**given: Any) -> None:
    """Resize arrays and images, up or down.

    Resizes one to three axes as torch.nn.functional.interpolate does. An INPUT is a file, a
    directory, or - for standard input, which is also read when there is none. This command is
    also called resize.
    """
    from tensortool.cli.transform import run_transform
    from tensortool.ops.axis_options import check_axes
    from tensortool.ops.resize import Resize

    ways = [given[name] for name in ("size", "scale_factor", "size_from", "spacing", "like")]
    ways.append(given["short_side"] or given["long_side"])
    if ways.count(None) == len(ways) and given["overlay"]:
        given["size_from"], given["size_flag"] = given["overlay"], "--overlay"
    elif ways.count(None) != len(ways) - 1:
        raise OptionError(
            "give one of --size, --scale-factor, --short-side or --long-side, --size-from, "
            "--spacing and --like"
        )
    resize = Resize.of(
        # The file of --size-from replaces this with its sizes.
        1 if given["size_from"] else given["size"],
        given["scale_factor"],
        given["mode"],
        align_corners=given["align_corners"] or None,
        recompute_scale_factor=given["recompute_scale_factor"],
        antialias=given["antialias"],
        convention=convention_named(given["convention"], given["attribute"]),
        short_side=given["short_side"],
        long_side=given["long_side"],
        premultiply_alpha=given["premultiply_alpha"],
        dtype=given["dtype"],
        labels=given["labels"],
        argmax=given["argmax"],
    )
    if given["palette_from"] is not None:
        from tensortool.formats.palette_from import read_palette

        resize = resize._replace(palette=read_palette(given["palette_from"]))
    operator: Any = resize
    if (given["spacing"], given["like"], given["fill"]) != (None, None, None):
        from tensortool.ops.regrid import Regrid

        operator = Regrid.of(resize, given["spacing"], given["like"] is not None, given["fill"])
        # Such a file is found and read for each input as that of --size-from is.
        given["size_from"], given["size_flag"] = given["like"], "--like"
    check_axes(given["axes"], operator)
    run_transform(operator, given)
