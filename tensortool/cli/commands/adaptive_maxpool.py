"""`tensortool adaptive-maxpool`."""

import functools
from typing import Any

from tensortool.cli.command import command, option
from tensortool.cli.options import parameters
from tensortool.cli.options import shared as options

_pool = functools.partial(option, group="Pool")


@command(
    "adaptive-maxpool",
    examples=[
        (
            "Pool a feature map, and keep where each maximum was",
            "tensortool adaptive-maxpool features.npy --size 7,7 --indices where.npy -o pooled.npy",
        ),
        (
            "List the highest point of each tile of a raster",
            "tensortool adaptive-maxpool raster.npy --size 8,8 --peaks peaks.csv -o pooled.npy",
        ),
    ],
)
@_pool(
    "--output-size",
    "--size",
    type=parameters.sizes,
    required=True,
    metavar="H,W",
    help="The number of windows on each axis. One number is for every axis; none keeps an axis.",
)
@_pool(
    "--indices",
    "indices_out",
    type=options.PATH,
    metavar="PATH",
    help="Write the int64 index map to this file or directory; - puts it after the values.",
)
@_pool(
    "--peaks",
    type=options.PATH,
    metavar="FILE.csv",
    help="Write a row for each window, with its maximum and the coordinates of that. "
    "For the table alone, add -o /dev/null.",
)
@options.axis_choice
@options.transform
def adaptive_maxpool(output_size: int | tuple[int | None, ...], **given: Any) -> None:
    """Keep the maximum of each window.

    Pools one to three axes to a chosen size, as torch.nn.AdaptiveMaxPool2d and its kin do. An
    INPUT is a file, a directory, or - for standard input, which is also read when there is none.
    """
    from tensortool.cli.transform import run_transform
    from tensortool.ops.adaptive_max_pool import Pool
    from tensortool.ops.axis_options import check_axes

    pool = Pool.of(output_size, given["indices_out"] or given["peaks"], dtype=given["dtype"])
    check_axes(given["axes"], pool)
    run_transform(pool, given)
