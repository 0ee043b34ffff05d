"""--skip-existing: telling a finished output from a cut, an outdated or another job's one.

Only headers and endings are read, so that a resume is far quicker than the job.
"""

import math
import os
import stat
from collections.abc import Iterable

import numpy as np

from tensortool.batch.job import Files
from tensortool.core.spec import ArraySpec, Specs
from tensortool.errors import FileError
from tensortool.formats.format import WriteOptions
from tensortool.formats.read import modified_at, whole_spec
from tensortool.formats.registry import FormatEntry, index_map_format, sidecars_of
from tensortool.system.streams import STANDARD_STREAM, Url


def is_done(
    files: Files, results: Specs, peaks: int, format: FormatEntry, options: WriteOptions
) -> bool:
    """Tell whether an input's outputs hold these results, and its table this many peaks."""
    if any(is_outdated(path, files.read) for path in files.written if path != os.devnull):
        return False
    if files.output != os.devnull and not _holds_result(files.output, format, results[0], options):
        return False
    if results[0].storage.sidecars and files.output != os.devnull:
        from tensortool.formats.sidecars import are_written

        if not are_written(files.output, results[0], format, sidecars_of(files.output)):
            return False
    if (path := files.indices_out) and not _holds_result(
        path, index_map_format(path), results[1], WriteOptions()
    ):
        return False
    return not files.peaks or _holds_table(files.peaks, peaks)


def is_outdated(output: str, inputs: Iterable[str]) -> bool:
    """Tell whether an output is older than any of the files that it is made from."""
    written = _modified(output)
    try:
        return any(_modified(path) > written for path in inputs)
    except OSError:  # The job will name the file and the cause.
        return True


def _holds_result(path: str, format: FormatEntry, result: ArraySpec, options: WriteOptions) -> bool:
    """Tell whether an output is whole. Refuse one that this job would not have written."""
    if (found := whole_spec(path)) is None:
        return False
    found_format, spec = found
    if own := result.storage.masked_dtype:
        result = result._replace(dtype=np.dtype(own))
    if options.colormap and not options.overlay:
        # A heat map has alpha only if it has no-data.
        axis = result.axis_named("C") if result.names else -1
        with_alpha = list(result.shape)
        with_alpha[-1 if axis is None else axis] = 4
        if _is_stored_as(spec, result._replace(shape=tuple(with_alpha)), format, options):
            return True
    if found_format.module != format.module or not _is_stored_as(spec, result, format, options):
        raise other_result(path, found_format, spec, format, result)
    return True


def _holds_table(path: str, rows: int) -> bool:
    """Tell whether a table of --peaks has its heading and all of its rows."""
    with open(path, "rb") as file:
        return sum(line.endswith(b"\n") for line in file) == 1 + rows


def other_result(
    path: str, found_format: FormatEntry, found: ArraySpec, format: FormatEntry, result: ArraySpec
) -> FileError:
    """Return the error for an output that some other job has written."""
    kinds = (
        ("", "") if found_format is format else (f" as {found_format.name}", f" as {format.name}")
    )
    return FileError(
        f"{path} holds {found.shape} {found.dtype}{kinds[0]}, "
        f"but this job writes {result.shape} {result.dtype}{kinds[1]}",
        hint="pass --overwrite instead of --skip-existing to replace it, or name another output",
    )


def _is_stored_as(
    found: ArraySpec, result: ArraySpec, format: FormatEntry, options: WriteOptions
) -> bool:
    """Tell whether `found` is what reading gives of a result that a format has written."""
    is_same = (found.shape, found.dtype) == (result.shape, result.dtype)
    return is_same or format.load().rearranges(result, found, options)


def _modified(path: str) -> float:
    """Return when a file, or any file of a store, was last written. A pipe is always new."""
    if isinstance(path, Url):
        return modified_at(path)
    status = os.stat(0 if path == STANDARD_STREAM else path)
    if not stat.S_ISDIR(status.st_mode):
        return status.st_mtime_ns if stat.S_ISREG(status.st_mode) else math.inf
    files = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    return max((os.stat(file).st_mtime_ns for file in files), default=0)
