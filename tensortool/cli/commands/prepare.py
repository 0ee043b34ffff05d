"""`tensortool prepare`."""

import functools
import shlex
from typing import Any

import click

from tensortool.cli import options as shared
from tensortool.cli import parameters
from tensortool.cli.main import command, option

_frame = functools.partial(option, group="Crop and pad")
_values = functools.partial(option, group="Values")
_per_channel = functools.partial(option, type=parameters.factors, metavar="V[,V,V]")
_STEPS = (
    *("resize_in_float", "crop", "crop_rounding", "pad", "pad_to_multiple", "pad_at", "fill"),
    *("color", "mean", "std"),
)


def _fill(text: str) -> str | float | tuple[float, ...]:
    return "mean" if text.lower() == "mean" else parameters.factors(text)


@command(
    "prepare",
    everyday=(
        "--config",
        "--size",
        "--short-side",
        "--crop",
        "--pad",
        "--mean",
        "--std",
        "--labels",
        "--output",
        "--report",
    ),
    examples=[
        (
            "Do as a model's own image processor does",
            "tensortool prepare photos/ --config detr-resnet-50/ -o inputs/",
        ),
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
@option(
    "--config",
    type=shared.PATH,
    metavar="PATH",
    group="Files",
    help="Follow a Hugging Face preprocessor_config.json, a timm config.json, or the folder "
    "with one. Other flags override it, and --verbose prints the flags that do the same.",
)
@shared.size("--size")
@shared.size_option(
    "--size-rule",
    metavar="NAME",
    help="Work the size out as a processor does, which --config chooses by itself: "
    "transformers, yolos, sam, dpt, pixtral, donut or timm.",
)
@shared.mode(default="bilinear")
@shared.filter_option(
    "--antialias/--no-antialias",
    default=None,
    help="Widen the filter when shrinking. By default on, if the mode and the convention can.",
)
@shared.filter_option(
    "--resize-in-float",
    is_flag=True,
    help="Do not round the resized picture to its own type, as in TensorFlow or after ToTensor.",
)
@shared.arithmetic(default_convention="torch")
@_frame("--crop", type=parameters.lengths, metavar="H,W", help="Keep this much of the centre.")
@_frame(
    "--crop-rounding",
    type=click.Choice(["even", "down", "zero"]),
    help="How to halve an odd margin: to even as in torchvision, which is the default, "
    "or down or towards zero as in transformers' Pillow and default back ends.",
)
@_frame("--pad", type=parameters.lengths, metavar="H,W", help="Add a border up to this size.")
@_frame(
    "--pad-to-multiple",
    type=click.IntRange(1),
    metavar="N",
    help="Add a border until each side is a multiple of this.",
)
@_frame(
    "--pad-at",
    type=click.Choice(["center", "top-left"]),
    help="Where the picture lies in its border. By default in the center.",
)
@_frame(
    "--fill",
    type=_fill,
    metavar="V[,V,V]|mean",
    help="The colour of the border, in the picture's units, or mean for exactly 0 after --mean. "
    "By default 0. In resize, --fill means the value beyond an input's edge.",
)
@_values(
    "--color",
    type=click.Choice(["rgb", "bgr", "gray"], case_sensitive=False),
    help="The result's channels. By default rgb.",
)
@_per_channel("--mean", group="Values", help="What to subtract, after scaling to 0..1.")
@_per_channel("--std", group="Values", help="What to divide by after that.")
@_values("--labels", is_flag=True, help="The input is a mask: keep its values and type, as H,W.")
@shared.axis_names
@shared.transform
def prepare(**options: Any) -> None:
    """Turn pictures into a model's input.

    Converts the colours, resizes, crops, pads, scales and orders the axes: by default to RGB in
    float32 from 0 to 1, as C,H,W. Of several inputs, the output FILE.npy is one batch,
    DIRECTORY/ gets a .npy file each, and standard output a stream.
    """
    from tensortool.batch.job import OutputKind
    from tensortool.batch.outputs import Paths
    from tensortool.cli.job import run_job
    from tensortool.ops.prepare import Prepare
    from tensortool.ops.sizes import SizeOf

    if options["config"] is not None:
        options |= _from_config(options)
    options = shared.with_reference(options)
    operator = Prepare.of(
        **{name: options[name] for name in (*_STEPS, "size_rule", "dtype", "output_layout")},
        **shared.resize_keywords(options),
        other_size=SizeOf() if options["reference"] else None,
        library=options.get("library"),
    )
    # A model takes every pixel, masked or not, and many pictures may become one batch.
    options |= {"applies_mask": False, "may_stack": True}
    if not options["labels"]:
        options["palette"] = options["palette"] or "expand"
    kind = shared.collect(Paths, options).kind
    if kind is OutputKind.DIRECTORY:
        options["format"] = options["format"] or "npy"
    elif kind is OutputKind.STACK:
        operator = operator.for_rows()
    run_job(operator, options | {"reports_placement": bool(options["report"])})


def _from_config(given: dict[str, Any]) -> dict[str, Any]:
    """Return the options that --config adds, and say which flags would do the same."""
    from tensortool.cli.messages import Reporter
    from tensortool.ops.configs import read_config
    from tensortool.ops.sizes import SIZE_KEYWORDS

    options, files = read_config(given["config"], given)
    words = []
    for name in (*SIZE_KEYWORDS, "size_rule", "mode", "convention", *_STEPS, "ignore_orientation"):
        flag, value = f"--{name.replace('_', '-')}", options.get(name, given.get(name))
        if value is True:
            words.append(flag)
        elif value is not None and value is not False:
            words += flag, ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
    Reporter().detail(f"the equal flags: {shlex.join(words)}")
    return options | {"configs": files}
