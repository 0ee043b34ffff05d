"""--skip-existing: telling a finished output from a cut, an outdated or another job's one.

Only headers and endings are read, so that a resume is far quicker than the job.
"""

import functools
import math
import os
import re
import stat
from collections.abc import Callable, Iterable

import numpy as np

from tensortool.batch.job import Files
from tensortool.core.spec import ArraySpec, Specs
from tensortool.errors import FileError, FormatError, TensorToolError
from tensortool.formats.format import AS_STORED, WriteOptions
from tensortool.formats.read import first_specs, modified_at, whole_spec
from tensortool.formats.registry import (
    MAGIC_LENGTH,
    FormatEntry,
    format_of_content,
    index_map_format,
    is_stored,
    sidecars_of,
)
from tensortool.system.store import files_in
from tensortool.system.streams import STANDARD_STREAM, Url

REPLACE_HINT = "pass --overwrite instead of --skip-existing to replace it, or name another output"


def is_done(
    files: Files, results: Specs, peaks: int, format: FormatEntry, options: WriteOptions
) -> bool:
    """Tell whether an input's outputs hold these results, and its table this many peaks.

    Refuse an output that is not done, if writing it again would destroy some other file.
    """
    arrays = {} if files.output == os.devnull else {files.output: (format, results[0], options)}
    if files.indices_out:
        arrays[files.indices_out] = index_map_format(files.indices_out), results[1], WriteOptions()
    is_whole = (
        not any(is_outdated(path, files.read) for path in files.written if os.path.exists(path))
        and all(_holds_result(path, *wanted) for path, wanted in arrays.items())
        and (not files.peaks or _holds_table(files.peaks, peaks))
    )
    if not is_whole:
        for path, wanted in arrays.items():
            check_own(path, wanted[0], functools.partial(_is_result, *wanted))
        if files.peaks and not b"cell_".startswith(_start(files.peaks)[:5].rstrip(b"\0")):
            raise FileError(f"{files.peaks} exists, and is no table of peaks", REPLACE_HINT)
    elif results[0].storage.sidecars and files.output in arrays:
        from tensortool.formats.sidecars import are_written

        return are_written(files.output, results[0], format, sidecars_of(files.output))
    return is_whole


def check_own(path: str, format: FormatEntry, is_result: Callable[[ArraySpec], bool]) -> None:
    """Refuse a file that is neither blank, nor whole in this format, nor a result cut short."""
    if not (start := _start(path)):
        return
    try:
        is_own = format_of_content(start).module == format.module
    except FormatError:
        # A power cut can leave a file of zeros.
        with open(path, "rb") as file:
            is_own = not any(part.strip(b"\0") for part in iter(lambda: file.read(1 << 20), b""))
    else:
        is_own = is_own and (whole_spec(path) is not None or _is_cut(path, is_result))
    if not is_own:
        raise FileError(f"{path} exists, and is not what this job writes", REPLACE_HINT)


def _is_cut(path: str, is_result: Callable[[ArraySpec], bool]) -> bool:
    """Tell a cut result from a sound file that is not read, such as a pickle or a motion photo."""
    from tensortool.formats.picture import MOTION, TRAILER

    try:
        (found,) = first_specs(path, AS_STORED, 1)
    except TensorToolError as error:
        return bool(re.search("truncated|damaged", error.message))
    return is_result(found) and {MOTION, TRAILER}.isdisjoint(found.left_out)


def _start(path: str) -> bytes:
    """Return the first bytes of a file, and none for a store, a pipe or a missing file."""
    if path == STANDARD_STREAM or not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        return file.read(MAGIC_LENGTH)


def is_outdated(output: str, inputs: Iterable[str]) -> bool:
    """Tell whether an output is older than any of the files that it is made from."""
    written = _modified(output)
    try:
        return any(_modified(path) > written for path in inputs)
    except OSError:  # The job will name the file and the cause.
        return True


def _holds_result(path: str, format: FormatEntry, result: ArraySpec, options: WriteOptions) -> bool:
    """Tell whether an output is whole. Refuse one that this job would not have written."""
    if not is_stored(path) or (found := whole_spec(path)) is None:
        return False
    if found[0].module != format.module or not _is_result(format, result, options, found[1]):
        raise other_result(path, *found, format, result)
    return True


def _is_result(
    format: FormatEntry, result: ArraySpec, options: WriteOptions, found: ArraySpec
) -> bool:
    """Tell whether `found` is what reading gives of a result that a format has written."""
    forms = [result._replace(dtype=np.dtype(result.storage.masked_dtype or result.dtype))]
    if options.colormap and not options.overlay:
        # A heat map has alpha only if it has no-data.
        axis = result.axis_named("C") if result.names else -1
        with_alpha = list(result.shape)
        with_alpha[-1 if axis is None else axis] = 4
        forms.append(forms[0]._replace(shape=tuple(with_alpha)))
    return any(
        (found.shape, found.dtype) == (each.shape, each.dtype)
        or format.load().rearranges(each, found, options)
        for each in forms
    )


def _holds_table(path: str, rows: int) -> bool:
    """Tell whether a table of --peaks has its heading and all of its rows."""
    if not os.path.isfile(path):
        return False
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
        REPLACE_HINT,
    )


def _modified(path: str) -> float:
    """Return when a file, or any file of a store, was last written. A pipe is always new."""
    if isinstance(path, Url):
        return modified_at(path)
    status = os.stat(0 if path == STANDARD_STREAM else path)
    if not stat.S_ISDIR(status.st_mode):
        return status.st_mtime_ns if stat.S_ISREG(status.st_mode) else math.inf
    return max((entry.stat().st_mtime_ns for _, entry in files_in(path)), default=0)
