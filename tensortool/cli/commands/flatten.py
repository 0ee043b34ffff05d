"""`tensortool flatten`."""

import functools
from typing import Any

from tensortool.cli import options as shared
from tensortool.cli import parameters
from tensortool.cli.main import command, option

_join = functools.partial(option, group="Join")
_dim = functools.partial(_join, type=parameters.axis, metavar="AXIS")


@command(
    "flatten",
    examples=[
        (
            "Make a row of each feature map",
            "tensortool flatten features.npy --start-dim 2 -o rows.npy",
        ),
        (
            "Resize a grid of tokens, and make it a sequence again",
            "tensortool upsample grid.npy --layout NHWC --size 24,24 --mode bicubic |\n"
            "  tensortool flatten --start-dim H --end-dim W --name T -o tokens.npy",
        ),
    ],
)
@_dim("--start-dim", default="0", help="The first axis to join, by number or name. By default 0.")
@_dim("--end-dim", default="-1", help="The last axis to join. By default the last of all.")
@_join("--name", metavar="NAME", help="The name of the joined axis.")
@shared.axis_names
@shared.transform
def flatten(start_dim: int | str, end_dim: int | str, name: str | None, **options: Any) -> None:
    """Join neighbouring axes into one.

    Changes the shape and no value, as torch.flatten does.
    """
    from tensortool.cli.job import run_job
    from tensortool.ops.reshape import Flatten

    run_job(Flatten(start_dim, end_dim, name), options)
