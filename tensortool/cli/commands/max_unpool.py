"""`tensortool max-unpool`."""

import functools
from typing import Any

from tensortool.cli import options as shared
from tensortool.cli import parameters
from tensortool.cli.main import command, option

_unpool = functools.partial(option, group="Unpool")
_window = functools.partial(_unpool, type=parameters.lengths)


@command(
    "max-unpool",
    examples=[
        (
            "Pool and unpool through a pipe",
            "tensortool adaptive-maxpool features.npy --size 7,7 --indices - |\n"
            "  tensortool max-unpool --indices - --size-from features.npy -o sparse.npy",
        ),
        (
            "Undo a pool with 2 by 2 windows",
            "tensortool max-unpool pooled.npy --indices where.npy --kernel-size 2 -o x.npy",
        ),
    ],
)
@_unpool(
    "--indices",
    "indices_in",
    type=shared.PATH,
    required=True,
    metavar="PATH",
    help="The index map; - reads one after each array of a pipe.",
)
@_unpool(
    "--output-size",
    "--size",
    "size",
    type=parameters.sizes,
    metavar="H,W",
    help="The lengths before pooling. They are enough without a kernel size.",
)
@_unpool(
    "--size-from",
    type=shared.PATH,
    metavar="FILE",
    help="Take the axes and their lengths from the file that was pooled.",
)
@_window("--kernel-size", metavar="K", help="The pool's window, from which the lengths follow.")
@_window("--stride", metavar="S", help="The pool's stride. By default the kernel size.")
@_window("--padding", metavar="P", default="0", help="The pool's padding.")
@shared.axis_choice
@shared.transform
def max_unpool(**options: Any) -> None:
    """Put pooled values back in place, among zeros.

    Inverts a max pool by its index map, as torch.nn.MaxUnpool1d, 2d and 3d do.
    """
    from tensortool.cli.job import run_job
    from tensortool.ops.sizes import SizeOf
    from tensortool.ops.unpool import Unpool

    options = shared.with_reference(options)
    unpool = Unpool.of(*(options[name] for name in ("kernel_size", "stride", "padding", "size")))
    if options["reference"]:
        unpool = unpool._replace(size=SizeOf())
    run_job(unpool, options)
