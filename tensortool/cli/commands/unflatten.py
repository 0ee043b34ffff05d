"""`tensortool unflatten`."""

from typing import Any

from tensortool.cli import options as shared
from tensortool.cli import parameters
from tensortool.cli.main import command, option


@command(
    "unflatten",
    examples=[
        (
            "Make a 14 by 14 grid of 196 weights",
            "tensortool unflatten weights.npy --dim 0 --sizes 14,-1 -o grid.npy",
        ),
        (
            "Split an axis by name, and resize by the new names",
            "tensortool unflatten tokens.npy --layout NTC --dim T --sizes H=14,W=14 |\n"
            "  tensortool upsample --size 24,24 --mode bicubic -o resized.npy",
        ),
    ],
)
@option(
    "--dim",
    type=parameters.axis,
    required=True,
    metavar="AXIS",
    group="Split",
    help="The axis to split, by number or name.",
)
@option(
    "--sizes",
    type=parameters.split_sizes,
    required=True,
    metavar="SIZES",
    group="Split",
    help="The new lengths, as 2,-1 or with names as H=14,W=14. One may be -1, to be inferred.",
)
@shared.axis_names
@shared.transform
def unflatten(dim: int | str, sizes: tuple[Any, ...], **options: Any) -> None:
    """Split one axis into several.

    Changes the shape and no value, as torch.unflatten does.
    """
    from tensortool.cli.job import run_job
    from tensortool.ops.reshape import Unflatten

    run_job(Unflatten.of(dim, sizes), options)
