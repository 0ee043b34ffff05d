"""`tensortool precompile`."""

import functools

from tensortool.cli import options
from tensortool.cli.main import command, option
from tensortool.cli.messages import Reporter, counted
from tensortool.core.resources import Resources
from tensortool.errors import OptionError

_kernels = functools.partial(option, group="Kernels")


@command(
    "precompile",
    examples=[
        ("In a container image, for any user", "tensortool precompile --shared"),
        ("Only everyday resizes, at one level", "tensortool precompile --common --level generic"),
    ],
)
@_kernels(
    "--level",
    "levels",
    multiple=True,
    metavar="NAME",
    help="An instruction-set level, such as avx2. May be repeated. By default all of them.",
)
@_kernels("--common", is_flag=True, help="Only for everyday resizes of uint8 and float32.")
@_kernels(
    "--shared", "is_shared", is_flag=True, help="Write into the installation, for all its users."
)
@options.threads
@options.verbosity("Print only errors.")
def precompile(
    levels: tuple[str, ...], common: bool, is_shared: bool, threads: int | None, **_: bool
) -> None:
    """Fill the kernel cache, so that jobs need not compile.

    Compiles the kernels of typical jobs for every instruction-set level of this architecture.
    Kernels that are there already are kept, so an interrupted run can be resumed.
    """
    from tensortool.backends.cpu.compile import cache, target
    from tensortool.inspection import precompile as run

    for level in levels:
        if level not in target.LEVELS:
            raise OptionError(
                f"this architecture has no level {level!r}",
                hint=f"choose from {', '.join(target.LEVELS)}",
            )
    # The highest first, since an interrupted run then serves the most machines.
    chosen = [level for level in reversed(target.LEVELS) if level in levels or not levels]
    reporter, root = Reporter(), cache.INSTALLED if is_shared else cache.folder()
    reporter.status(f"finding the kernels for {', '.join(chosen)}")
    with reporter.progress("kernel", delay=0) as progress:
        filled = run.precompile(root, chosen, common, Resources("cpu", threads, progress=progress))
    reporter.summary(f"{counted(filled.compiled, 'kernel')} added to {filled.present:,} in {root}")
