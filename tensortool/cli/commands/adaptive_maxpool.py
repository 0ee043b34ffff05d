"""`tensortool adaptive-maxpool`."""

import functools
from typing import Any

from tensortool.cli import options as shared
from tensortool.cli import parameters
from tensortool.cli.main import command, option

_pool = functools.partial(option, group="Pool")


@command(
    "adaptive-maxpool",
    examples=[
        (
            "Pool a feature map, and keep where each maximum was",
            "tensortool adaptive-maxpool x.npy --size 7 --indices where.npy -o pooled.npy",
        ),
        (
            "List the highest point of each tile of a raster",
            "tensortool adaptive-maxpool dem.tif --size 8 --peaks peaks.csv -o pooled.tif",
        ),
    ],
)
@_pool(
    "--output-size",
    "--size",
    type=parameters.sizes,
    required=True,
    metavar="H,W",
    help="The number of windows on each axis. One number is for every axis; none keeps an axis."
    + shared.NIFTI_ORDER,
)
@_pool(
    "--indices",
    "indices_out",
    type=shared.PATH,
    metavar="PATH",
    help="Write the int64 index map to this file; - puts it after the values.",
)
@_pool(
    "--peaks",
    type=shared.PATH,
    metavar="FILE.csv",
    help="Write a row for each window, with its maximum and where that lies. "
    "For the table alone, add -o /dev/null.",
)
@shared.axis_choice
@shared.transform
def adaptive_maxpool(output_size: int | tuple[int | None, ...], **options: Any) -> None:
    """Keep the maximum of each window.

    Pools one to three axes to a chosen size, as torch.nn.AdaptiveMaxPool1d, 2d and 3d do.
    """
    from tensortool.cli.job import run_job
    from tensortool.ops.operator import check_axes
    from tensortool.ops.pool import Pool

    pool = Pool.of(output_size, options["indices_out"] or options["peaks"], dtype=options["dtype"])
    check_axes(options["axes"], pool.size.axis_count)
    run_job(pool, options)
