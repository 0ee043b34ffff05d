"""--skip-existing: telling a finished output from a cut, an outdated or another job's one.

Only headers and endings are read, so that a resume is far quicker than the job.
"""

import math
import os
from collections.abc import Iterable

import numpy as np

from tensortool.batch.job import Files
from tensortool.core.resources import ignore
from tensortool.core.spec import ArraySpec, Specs
from tensortool.errors import FileError, TensorToolError
from tensortool.formats.fit import Arrangement, named_plane
from tensortool.formats.options import ReadOptions, WriteOptions
from tensortool.formats.read import open_input
from tensortool.formats.registry import NPY, Format, format_named, index_map_format, is_stored

_AS_STORED = ReadOptions(palette="keep", copies_values=True, max_memory=1 << 62)
# How a whole file ends, for the formats that could otherwise be checked only by decoding them.
_ENDINGS = {
    "png": b"IEND\xaeB`\x82",
    "jpeg": b"\xff\xd9",
    "jp2": b"\xff\xd9",
    "j2k": b"\xff\xd9",
    "gif": b"\0;",
    "npy": b"",
    "webp": b"",
}


def is_done(
    files: Files, results: Specs, peaks: int, format: Format, options: WriteOptions
) -> bool:
    """Tell whether an input's outputs hold these results, and its table this many peaks."""
    if any(is_outdated(path, files.read) for path in files.written if path != os.devnull):
        return False
    if files.output != os.devnull and not _holds_result(files.output, format, results[0], options):
        return False
    if (path := files.indices_out) and not _holds_result(
        path, index_map_format(path), results[1], WriteOptions()
    ):
        return False
    return not files.peaks or _holds_table(files.peaks, peaks)


def is_outdated(output: str, inputs: Iterable[str]) -> bool:
    """Tell whether an output is older than any of the files that it is made from."""
    written = _modified(output)
    return any(_modified(path) > written for path in inputs if is_stored(path))


def whole_spec(path: str) -> tuple[Format, ArraySpec] | None:
    """Describe the array of an output, or return None if that is empty, cut or damaged."""
    try:
        with open_input(path, _AS_STORED, ignore) as inputs:
            input = next(inputs)
            assert input.format is not None
            if (ending := _ENDINGS.get(input.format)) is None:
                input.source.read(tuple(slice(max(n - 1, 0), n) for n in input.source.spec.shape))
            elif ending and not _ends_with(path, ending):
                return None
            return format_named(input.format), input.spec
    except TensorToolError:
        return None


def _holds_result(path: str, format: Format, result: ArraySpec, options: WriteOptions) -> bool:
    """Tell whether an output is whole. Refuse one that this job would not have written."""
    if (found := whole_spec(path)) is None:
        return False
    found_format, spec = found
    if own := result.storage.masked_dtype:
        result = result._replace(dtype=np.dtype(own))
    if options.colormap and not options.overlay:
        # A heat map has alpha only if it has holes.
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
    path: str, found_format: Format, found: ArraySpec, format: Format, result: ArraySpec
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
    found: ArraySpec, result: ArraySpec, format: Format, options: WriteOptions
) -> bool:
    """Tell whether `found` is what reading gives of a result that a format has arranged."""
    if (found.shape, found.dtype) == (result.shape, result.dtype):
        return True
    if format is NPY or format.name == "npz":
        return False
    if format.is_image and format.name != "tiff":
        from tensortool.formats.fit import _fit

        fitted = _fit(format, result, options)[1].spec
        *frames, height, width, channels = Arrangement.for_image(found, ignore).forwards(
            found.shape, 1
        )
        # Encoders choose by the values whether to keep alpha, use a palette or join frames.
        return (
            (height, width, found.dtype) == (*fitted.shape[-3:-1], fitted.dtype)
            and (math.prod(frames) > 1) == (math.prod(fitted.shape[:-3]) > 1)
            and ((channels > 2) == (fitted.shape[-1] > 2) or format.name == "gif")
        )
    dtype = np.dtype(np.uint8) if result.dtype.kind == "b" else result.dtype
    if found.dtype not in (dtype, result.dtype):
        return False
    if not (format.is_image or named_plane(result)):
        return [n for n in found.shape if n != 1] == [n for n in result.shape if n != 1]
    return _outline(found) == _outline(result)


def _outline(spec: ArraySpec) -> tuple[tuple[int, ...], list[int]]:
    """Return a height and a width, and the other lengths, whose order is the format's."""
    shape = Arrangement.for_image(spec, ignore).forwards(spec.shape, 1)
    return shape[-3:-1], sorted(n for n in (*shape[:-3], shape[-1]) if n != 1)


def _ends_with(path: str, ending: bytes) -> bool:
    with open(path, "rb", buffering=0) as file:
        file.seek(-len(ending), os.SEEK_END)
        return file.read() == ending


def _modified(path: str) -> int:
    """Return when a file, or any file of a store, was last written."""
    times = (
        os.stat(os.path.join(folder, name)).st_mtime_ns
        for folder, _, names in (os.walk(path) if os.path.isdir(path) else ())
        for name in names
    )
    return max(times, default=0) or os.stat(path).st_mtime_ns
