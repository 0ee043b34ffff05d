"""`tensortool upsample`, and the options that `resize` shares with it."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tensortool.cli import options as shared
from tensortool.cli import parameters
from tensortool.cli.main import F, command, option, stack
from tensortool.errors import OptionError

if TYPE_CHECKING:
    from tensortool.ops.resize import Resize
    from tensortool.ops.sizes import Size

label_option = functools.partial(option, group="Labels")


def resize_options(*filtering: Callable[[F], F], labels: Callable[[F], F]) -> Callable[[F], F]:
    """All the options of a resize, around those whose defaults differ between the commands."""
    return stack(
        shared.size("--size", "--output-size", takes_grids=True),
        shared.size_option(
            "--spacing",
            type=parameters.spacings,
            metavar="S[,S]",
            help="The new distance between samples, in the file's own unit; none keeps an axis.",
        ),
        shared.size_option(
            "--like",
            type=shared.PATH,
            metavar="FILE",
            help="Resample onto this file's grid, by the coordinates of both. "
            "For plain pictures, take --size-from.",
        ),
        shared.size_option(
            "--undo",
            type=shared.PATH,
            metavar="REPORT",
            help="Take a model's predictions back to their pictures, by the --report of prepare.",
        ),
        shared.size_option(
            "--fill",
            type=float,
            metavar="V",
            help="The value where --like or --undo reaches beyond an input that has no no-data. "
            "It fills no holes and adds no border: for a border, take prepare --pad.",
        ),
        *filtering,
        labels,
        label_option(
            "--argmax",
            type=parameters.axis,
            metavar="AXIS",
            help="Resize class scores, and write the index of the first maximum along this axis.",
        ),
        label_option(
            "--palette-from",
            type=shared.PATH,
            metavar="FILE",
            help="Colour the labels with the palette of this picture.",
        ),
        shared.axis_choice,
        shared.transform,
    )


@command(
    "upsample",
    everyday=(
        "--size",
        "--scale-factor",
        "--mode",
        "--antialias",
        "--align-corners",
        "--convention",
        "--layout",
        "--output",
    ),
    examples=[
        (
            "Enlarge a picture",
            "tensortool upsample photo.jpg --scale-factor 2 --mode bicubic -o large.png",
        ),
        (
            "Do as F.interpolate(x, (32, 32), mode='bilinear') does",
            "tensortool upsample x.npy --size 32,32 --mode bilinear -o y.npy",
        ),
        (
            "Shrink a data set as Pillow does",
            "tensortool upsample photos/ -r --short-side 256 --mode bicubic \\\n"
            "  --convention pillow -o small/",
        ),
    ],
)
@resize_options(
    shared.mode(default="nearest, or for labels and files with coordinates nearest-exact"),
    shared.filter_option("--antialias", is_flag=True, help="Widen the filter when shrinking."),
    shared.filter_option(
        "--premultiply-alpha", is_flag=True, help="Weight colours by alpha, to avoid halos."
    ),
    shared.arithmetic(default_convention="torch"),
    labels=label_option(
        "--labels",
        is_flag=True,
        help="Take the values as labels: the one with the most weight under the filter wins.",
    ),
)
def upsample(**options: Any) -> None:
    """Resize with PyTorch's exact values, or another library's.

    Shrinks or enlarges one to three axes, as torch.nn.functional.interpolate does. Give one of
    the sizes. If you need not match a library, take resize, which chooses the filter for you.
    """
    from tensortool.cli.job import run_job

    run_job(*resize_of(options))


def resize_of(options: dict[str, Any]) -> tuple["Resize", dict[str, Any]]:
    """Return the resize that `resize_options` describe, and the options for its job."""
    from tensortool.ops.operator import check_axes
    from tensortool.ops.resize import Resize

    size, options = _other_size(options)
    resize = Resize.of(
        **shared.resize_keywords(options),
        **{name: options[name] for name in ("premultiply_alpha", "dtype", "argmax", "fill")},
        other_size=size,
    )
    if options["palette_from"] is not None:
        from tensortool.batch.companions import read_palette

        resize = resize._replace(palette=read_palette(options["palette_from"]))
    check_axes(options["axes"], resize.axis_count)
    return resize, options


def _other_size(options: dict[str, Any]) -> tuple["Size | None", dict[str, Any]]:
    """Return the size if a spacing or a file gives it, and the options with that file."""
    from tensortool.ops.sizes import SizeOf

    ways = ["size", "scale_factor", "fit", "size_from", "spacing", "like", "undo"]
    ways.append("long_side" if options["short_side"] is None else "short_side")
    match [way for way in ways if options[way] is not None]:
        case [] if options["overlay"]:
            return SizeOf(), shared.with_reference(options, "overlay")
        case ["size_from"]:
            return SizeOf(), shared.with_reference(options)
        case ["like"]:
            from tensortool.ops.grids import GridOf

            return GridOf(), shared.with_reference(options, "like")
        case ["undo"]:
            from tensortool.ops.undo import Undo

            if options["colormap"] and options["fill"] is None:
                options = options | {"fill": math.nan}  # no colour for what was cropped away
            return Undo(), options
        case ["spacing"]:
            from tensortool.ops.grids import Spacing

            return Spacing.of(options["spacing"]), options
        case [_]:
            return None, options
        case [] if options["multiple_of"] or options["max_pixels"] or options["min_pixels"]:
            return None, options
    raise OptionError(
        "give one of --size, --scale-factor, --fit, --short-side or --long-side, --size-from, "
        "--spacing, --like and --undo"
    )
