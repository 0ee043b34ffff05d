"""`tensortool prepare`."""

import functools
from typing import Any

import click

from tensortool.cli.command import command, option
from tensortool.cli.options import parameters
from tensortool.cli.options import shared as options
from tensortool.errors import OptionError
from tensortool.ops.modes import MODES
from tensortool.plan.conventions import CONVENTION_NAMES, convention_named

_size = functools.partial(option, group="Size (by default unchanged)")
_side = functools.partial(_size, type=click.IntRange(1), metavar="N")
_filter = functools.partial(option, group="Filter")
_frame = functools.partial(option, group="Crop and pad")
_values = functools.partial(option, group="Values")
_per_channel = functools.partial(option, type=parameters.factors, metavar="V[,V,V]")


@command(
    "prepare",
    examples=[
        (
            "Make one batch of an evaluation set",
            "tensortool prepare photos/ -r --short-side 256 --crop 224 \\\n"
            "  --mean .485,.456,.406 --std .229,.224,.225 -o batch.npy",
        ),
        (
            "Letterbox each frame for a detector",
            "tensortool prepare photos/ --long-side 640 --pad 640 --fill 114 \\\n"
            "  --no-antialias --convention opencv -o inputs/",
        ),
        (
            "Give a mask the same geometry",
            "tensortool prepare mask.png --labels --short-side 256 --crop 224 -o target.npy",
        ),
    ],
)
@_size(
    "--size",
    type=parameters.sizes,
    metavar="H,W",
    help="The new height and width. One number is for both.",
)
@_size("--scale-factor", type=parameters.factors, metavar="F[,F]", help="Lengths round down.")
@_side("--short-side", help="The new length of the shorter side; the other keeps its proportion.")
@_side("--long-side", help="The same for the longer side. With --short-side, the most it may be.")
@_size(
    "--size-from",
    type=options.PATH,
    metavar="FILE",
    help="Take the size from this file, or from each input's namesake in this directory.",
)
@_filter(
    "--mode",
    type=click.Choice(MODES, case_sensitive=False),
    metavar="MODE",
    help="As for upsample. By default bilinear.",
)
@_filter(
    "--antialias/--no-antialias",
    default=None,
    help="Widen the filter when shrinking. By default on, if the mode and the convention can.",
)
@_filter("--align-corners", is_flag=True, help="Line up the centres of the corner samples.")
@_filter(
    "--recompute-scale-factor",
    is_flag=True,
    help="Space the samples by the rounded size, not by the scale factor.",
)
@_filter(
    "--resize-in-float",
    is_flag=True,
    help="Do not round the resized picture to its own type, as in TensorFlow or after ToTensor.",
)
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
@_frame("--crop", type=parameters.lengths, metavar="H,W", help="Keep this much of the centre.")
@_frame(
    "--crop-rounding",
    type=click.Choice(["even", "down"]),
    default="even",
    help="Of an odd margin's half: to even as in torchvision, which is the default, "
    "or down as in Hugging Face's processors.",
)
@_frame("--pad", type=parameters.lengths, metavar="H,W", help="Add a border up to this size.")
@_per_channel(
    "--fill", group="Crop and pad", help="The border, in the picture's units. By default 0."
)
@_values(
    "--color",
    type=click.Choice(["rgb", "bgr", "gray"], case_sensitive=False),
    help="The result's channels. By default rgb.",
)
@_per_channel("--mean", group="Values", help="What to subtract, after scaling to 0..1.")
@_per_channel("--std", group="Values", help="What to divide by after that.")
@_values("--labels", is_flag=True, help="The input is a mask: keep its values and type, as H,W.")
@options.axis_names
@options.draft
@options.transform
def prepare(**given: Any) -> None:
    """Turn pictures into a model's input.

    Converts the colours, resizes, crops, pads, scales and orders the axes: by default to RGB in
    float32 from 0 to 1, as C,H,W. Of several inputs, -o FILE.npy makes one batch, -o DIRECTORY/
    a .npy file each, and standard output a stream.
    """
    from tensortool.batch.naming import Paths
    from tensortool.batch.placing import transform_and_place
    from tensortool.batch.transform import transform_file
    from tensortool.cli.transform import run_transform
    from tensortool.ops.prepare.operator import Prepare
    from tensortool.ops.prepare.resizing import resize_of

    if given["size_from"] and given["size"] is not None:
        raise OptionError("give either --size or --size-from")
    resize = resize_of(
        given["mode"],
        given["antialias"],
        # The file of --size-from replaces this with its sizes.
        size=1 if given["size_from"] else given["size"],
        scale_factor=given["scale_factor"],
        short_side=given["short_side"],
        long_side=given["long_side"],
        align_corners=given["align_corners"] or None,
        recompute_scale_factor=given["recompute_scale_factor"],
        convention=convention_named(given["convention"], given["attribute"]),
        labels=given["labels"],
    )
    steps = ("color", "crop", "crop_rounding", "pad", "fill", "mean", "std", "dtype", "labels")
    operator = Prepare.of(
        resize,
        layout=given["output_layout"],
        resize_in_float=given["resize_in_float"],
        **{name: given[name] for name in steps},
    )
    given["applies_mask"] = False  # a model takes every pixel
    if not given["labels"]:
        given["palette"] = given["palette"] or "expand"
    paths = options.collect(Paths, given, may_gather=True)
    if paths.mirrors:
        given["format"] = given["format"] or "npy"
    elif paths.gathers:
        operator = operator.for_rows()
    work = transform_and_place if given["report"] else transform_file
    run_transform(operator, given | {"may_gather": True}, work)
