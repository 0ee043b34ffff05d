"""The options that commands share, in the groups that `--help` shows."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

from tensortool.cli import parameters
from tensortool.cli.main import Argument, F, option, stack
from tensortool.core.axes import parse_names
from tensortool.core.resources import DEFAULT_MAX_MEMORY, describe_size
from tensortool.errors import OptionError
from tensortool.formats.registry import FORMAT_NAMES
from tensortool.ops.modes import MODES
from tensortool.plan.conventions import CONVENTION_NAMES, convention_named
from tensortool.system import native
from tensortool.system.streams import Url, location

R = TypeVar("R")
# The values of a command's options, by name.
Options = Mapping[str, Any]

DTYPES = (
    *("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"),
    *("float16", "float32", "float64"),
)


class _Path(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        url = location(value)
        return url if isinstance(url, Url) else native.native_path(value)


# Completes file names in a shell. Whether a file can be opened is for the job to find out.
PATH = _Path()


def input_paths(name: str, metavar: str) -> Callable[[F], F]:
    """The argument for any number of inputs."""

    def expand(_ctx: object, _param: object, paths: tuple[str, ...]) -> tuple[str, ...]:
        found = ([p] if isinstance(p, Url) else native.expand_wildcards(p) for p in paths)
        return tuple([path for matches in found for path in matches])

    return click.argument(
        name,
        cls=Argument,
        nargs=-1,
        type=PATH,
        metavar=metavar,
        callback=expand,
        group="Files",
        help="Files, directories or URLs. By default standard input, which - also names.",
    )


def collect(record: type[R], options: Options, **others: Any) -> R:
    """Make a named tuple from the options that are named like its fields."""
    fields = record._fields  # type: ignore[attr-defined]
    return record(**{name: options[name] for name in fields if name in options} | others)


json = option("--json", "as_json", is_flag=True, group="Result", help="Print JSON.")

_axes = functools.partial(option, group="Axes")
axis_names = _axes(
    "--layout",
    type=parse_names,
    metavar="NAMES",
    help="Name the input's axes, as in HWC, NCDHW or batch,T,C. D, H, W and L are spatial.",
)
axis_choice = stack(
    axis_names,
    _axes(
        "--axes",
        type=parameters.axes,
        metavar="AXES",
        help="The axes to transform, by number or name. By default the spatial or the last ones.",
    ),
)

_read = functools.partial(option, group="Reading")
reading = stack(
    _read(
        "--key",
        metavar="NAME",
        help="The array to read from a .npz file, a checkpoint, a Zarr group or a TIFF's series.",
    ),
    _read(
        "--slice",
        type=parameters.slices,
        multiple=True,
        callback=lambda _ctx, _param, given: sum(given, ()) or None,
        metavar="AXIS=A:B",
        help="Read only this part, as in T=1:,head=2. A lone index drops its axis. "
        "May be repeated.",
    ),
    _read(
        "--frame",
        type=click.IntRange(0),
        metavar="N",
        help="Read one frame of a stack or an animation, counting from 0.",
    ),
    _read(
        "--palette",
        type=click.Choice(["keep", "expand"]),
        help="Keep a palette image's indices, or expand them to colours. By default they are "
        "kept where values are only copied.",
    ),
    _read(
        "--nodata",
        type=parameters.nodata,
        metavar="VALUE|nan|none",
        help="The value that marks holes, which are not data. By default the file's own.",
    ),
    _read("--ignore-orientation", is_flag=True, help="Do not apply the EXIF orientation."),
    _read("--lenient", is_flag=True, help="Take what can be decoded of a damaged picture."),
    _read(
        "--max-memory",
        type=parameters.memory,
        default=describe_size(DEFAULT_MAX_MEMORY),
        metavar="SIZE",
        help="The most data to hold in memory. A .npy, TIFF, Zarr or NIfTI file may be larger. "
        f"By default {describe_size(DEFAULT_MAX_MEMORY)}.",
    ),
)

_write = functools.partial(option, group="Writing")
_format = _write(
    "--format",
    metavar="NAME",
    shell_complete=parameters.completing(FORMAT_NAMES),
    help=f"The format, instead of the suffix's: {', '.join(FORMAT_NAMES)}.",
)
dtype = _write(
    "--dtype",
    type=click.Choice(DTYPES, case_sensitive=False),
    metavar="TYPE",
    help="The type to write, such as uint8 or float32. Integers round and saturate.",
)
lossless_writing = stack(
    _write(
        "--compression",
        type=click.IntRange(0, 9),
        metavar="N",
        help="The effort of a lossless format, from 0 (fast) to 9 (small).",
    ),
    _write("--keep-metadata", is_flag=True, help="Carry a picture's EXIF, XMP and text."),
)
overwrite = _write(
    "--overwrite", is_flag=True, help="Allow replacing an input, or files in a directory."
)
writing = stack(
    _format,
    dtype,
    _write(
        "--output-layout",
        type=parse_names,
        metavar="NAMES",
        help="The order to give the result's axes, by name, as in CHW.",
    ),
    _write(
        "--quality",
        type=click.IntRange(1, 100),
        metavar="N",
        help="The quality of a lossy format, from 1 to 100.",
    ),
    lossless_writing,
    _write("--plain", is_flag=True, help="Send no axis names or coordinates through a pipe."),
    overwrite,
)

_draw = functools.partial(option, group="Drawing")
drawing = stack(
    _draw(
        "--normalize",
        type=parameters.value_range,
        metavar="minmax|LO,HI",
        help="Map this range of values to the full range of the image.",
    ),
    _draw("--colormap", metavar="NAME", help="Draw one channel as a heat map, such as viridis."),
    _draw(
        "--overlay",
        type=PATH,
        metavar="PHOTO",
        help="Lay the heat map over this picture. With no size, resize and upsample take its size.",
    ),
    _draw(
        "--opacity",
        type=float,
        metavar="X",
        help="The heat map's share, from 0 to 1. By default 0.5.",
    ),
)

_many = functools.partial(option, group="Many files")
many_files = stack(
    _many("-r", "--recursive", is_flag=True, help="Go into the subdirectories of a directory."),
    _many(
        "--files-from",
        type=PATH,
        metavar="LIST",
        help="Read the inputs from a list, one on each line; - is standard input.",
    ),
    _many("-0", "--null", is_flag=True, help="The list is from find -print0."),
    _many(
        "--include",
        multiple=True,
        metavar="GLOB",
        help="Take only these files, whatever their suffix. May be repeated.",
    ),
    _many(
        "--exclude",
        multiple=True,
        metavar="GLOB",
        help="Leave out these files and directories. May be repeated.",
    ),
    _many("--skip-existing", is_flag=True, help="Keep finished outputs, to resume a job."),
    _many("--dry-run", is_flag=True, help="List what would be written, and write nothing."),
    _many("--fail-fast", is_flag=True, help="Stop at the first file that fails."),
    _many("--report", type=PATH, metavar="FILE", help="Write a line of JSON for each file."),
)

_run = functools.partial(option, group="Running")
threads = _run(
    "--threads", type=click.IntRange(1), metavar="N", help="The most cores to use. By default all."
)
computing = stack(
    _run(
        "--device",
        type=click.Choice(["auto", "cpu", "cuda"]),
        default="auto",
        help="Where to compute. By default a long job moves to a GPU that proves right and faster.",
    ),
    threads,
    _run(
        "--scheduler",
        metavar="ADDRESS",
        help="Run on this Dask cluster, whose workers share the file system.",
    ),
)


def verbosity(
    quiet: str, verbose: str = "Also print a traceback if tensortool itself fails."
) -> Callable[[F], F]:
    """The two flags, with help that says what they change in one command."""
    return stack(
        _run("-q", "--quiet", is_flag=True, help=quiet),
        _run("-v", "--verbose", is_flag=True, help=verbose),
    )


def files(output_help: str) -> Callable[[F], F]:
    return stack(
        input_paths("inputs", "[INPUT]..."),
        option("-o", "--output", type=PATH, metavar="PATH", group="Files", help=output_help),
    )


running = stack(
    many_files,
    computing,
    verbosity("Print only errors.", "Also print the device, and a line for each file."),
)
transform = stack(
    files("The file to write, or the directory for many inputs. By default standard output."),
    reading,
    writing,
    drawing,
    running,
)


size_option = functools.partial(option, group="Size")
filter_option = functools.partial(option, group="Filter")
_limit = functools.partial(option, group="Limits")
_count_limit = functools.partial(_limit, type=click.IntRange(1), metavar="N")
_side = functools.partial(size_option, type=click.IntRange(1), metavar="N")


NIFTI_ORDER = " For NIfTI the order is the file's own, x,y,z, so width first."


def size(*spellings: str, takes_grids: bool = False) -> Callable[[F], F]:
    """The ways to give a size, with these spellings for the plain one."""
    return stack(
        size_option(
            *spellings,
            type=parameters.sizes,
            metavar="H,W",
            help="The new lengths, height first. One number is for every axis; none keeps an axis."
            + (NIFTI_ORDER if takes_grids else ""),
        ),
        size_option(
            "--scale-factor",
            type=parameters.scale_factors,
            metavar="F[,F]",
            help="Multiply the lengths, as by 2, 1/3 or 50%. PyTorch's rule rounds down.",
        ),
        size_option(
            "--fit",
            type=parameters.sizes,
            metavar="H,W",
            help="The largest size within this box that keeps the proportions; none frees a side.",
        ),
        _side("--short-side", help="The shortest length; the others keep their proportion."),
        _side("--long-side", help="The longest length or, with --short-side, its limit."),
        size_option(
            "--size-from",
            type=PATH,
            metavar="FILE",
            help="Take only the lengths of this file."
            + (" To line up scans or maps, take --like." if takes_grids else ""),
        ),
        _limit("--shrink-only", is_flag=True, help="Leave what would grow as it is."),
        _count_limit("--multiple-of", help="Round each length to a multiple of this."),
        _count_limit("--max-pixels", help="Shrink in proportion to at most this many pixels."),
        _count_limit("--min-pixels", help="Enlarge in proportion to at least this many pixels."),
    )


def labels(group: str) -> Callable[[F], F]:
    return option(
        "--labels/--no-labels",
        default=None,
        group=group,
        help="Whether the values are labels, which are voted on. By default the file or its "
        "values tell.",
    )


def mode(default: str) -> Callable[[F], F]:
    return filter_option(
        "--mode",
        type=parameters.modes,
        metavar="MODE",
        shell_complete=parameters.completing(MODES),
        help=f"One of {', '.join(MODES)}, or one for each axis. "
        "Take nearest-exact to keep a mask on its picture; nearest, as in PyTorch, picks up to "
        "half a sample early. Take average for the true mean of what an output covers; area, as "
        f"in PyTorch, counts every sample that it touches in full. By default {default}.",
    )


def arithmetic(default_convention: str) -> Callable[[F], F]:
    return stack(
        filter_option("--align-corners", is_flag=True, help="Line up the corner samples' centres."),
        filter_option(
            "--recompute-scale-factor",
            is_flag=True,
            help="Space the samples by the rounded size, not by the scale factor.",
        ),
        filter_option(
            "--convention",
            metavar="NAME",
            shell_complete=parameters.completing(CONVENTION_NAMES),
            help=f"Whose arithmetic to reproduce: {', '.join(CONVENTION_NAMES)}. "
            f"By default {default_convention}.",
        ),
        filter_option(
            "--attribute",
            multiple=True,
            metavar="NAME=VALUE",
            help="An attribute of ONNX's Resize. May be repeated.",
        ),
        filter_option(
            "--draft",
            is_flag=True,
            help="Start from a pyramid's smaller level, or let the JPEG decoder shrink: "
            "faster, but not exact.",
        ),
    )


def with_reference(options: Options, name: str = "size_from") -> dict[str, Any]:
    """Return the options with the file that gives the size, if `name` names one, as `reference`."""
    from tensortool.batch.job import Reference

    flag, path = f"--{name.replace('_', '-')}", options[name]
    if path is not None and options["size"] is not None:
        raise OptionError(f"give either --size or {flag}")
    return {**options, "reference": None if path is None else Reference(flag, path)}


def resize_keywords(options: Options) -> dict[str, Any]:
    """Return the options that all resizing commands share, as keywords for `Resize.of`."""
    from tensortool.ops.sizes import SIZE_KEYWORDS

    as_given = (*SIZE_KEYWORDS, "mode", "antialias", "labels")
    return {name: options[name] for name in as_given if name in options} | {
        "shrink_only": options["shrink_only"] or None,
        "align_corners": options["align_corners"] or None,
        "recompute_scale_factor": options["recompute_scale_factor"],
        "convention": convention_named(options["convention"] or "torch", options["attribute"]),
    }
