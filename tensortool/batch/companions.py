"""The files that are read beside an input: that of --size-from, and the index map of an unpool."""

import contextlib
import itertools
import os

from tensortool.batch.opened import OpenFiles
from tensortool.core import boxes
from tensortool.core.memory import ArraySource
from tensortool.core.pipeline import Access, Input
from tensortool.core.resources import Resources, ignore
from tensortool.core.spec import ArraySpec
from tensortool.errors import FormatError, TensorToolError
from tensortool.formats.arrays.raw import RawSource
from tensortool.formats.failures import input_name, naming_file_in_errors
from tensortool.formats.io.output import write_errors
from tensortool.formats.io.stream import Stream
from tensortool.formats.options import STANDARD_STREAM, ReadOptions
from tensortool.formats.reading import open_input
from tensortool.formats.registry import is_stored
from tensortool.ops.unpool import check_index_map


def read_size_from(path: str, options: ReadOptions) -> ArraySpec:
    """--key and --frame are for the input, and for this file only if it has that part too."""
    with naming_file_in_errors(f"--size-from {input_name(path)}"):
        if (options.key, options.frame) != (None, None) and is_stored(path):
            with contextlib.suppress(TensorToolError):
                return _first_specs(path, options, 1)[0]
            options = options._replace(key=None, frame=None)
        return _first_specs(path, options, 1)[0]


def with_index_map(values: Input, opened: OpenFiles, resources: Resources) -> tuple[Input, Input]:
    """Return values that can still be read, and the next index map."""
    files, path = opened.files, opened.files.indices_in
    assert path is not None
    if path == files.input:
        values = _spooled(values, opened, resources)
    elif not is_stored(files.input) and _may_be_from_same_pipe(path):
        # A pool puts its index map in place before it closes its end of the pipe.
        values = _spooled(values, opened, resources)
        if next(opened.inputs(files.input), None) is not None:
            raise FormatError(
                f"it holds several arrays, but --indices {path} does not hold a map for each",
                hint="give both commands --indices -",
            )
    with naming_file_in_errors(f"--indices {input_name(path)}"):
        indices = next(opened.inputs(path), None)
        if indices is None:
            raise FormatError(
                "it ends without an index map for these values",
                hint="give the pool the same --indices",
            )
    check_index_map(values.spec, indices.spec)
    return values, indices


def _may_be_from_same_pipe(path: str) -> bool:
    """Tell whether a pool could still be writing this file, which gets one map and no more."""
    if not is_stored(path):
        return path != STANDARD_STREAM and not os.path.exists(path)
    with contextlib.suppress(TensorToolError):
        return len(_first_specs(path, ReadOptions(), 2)) == 1
    return True


def _first_specs(path: str, options: ReadOptions, count: int) -> list[ArraySpec]:
    with open_input(path, options, ignore) as inputs:
        return [input.spec for input in itertools.islice(inputs, count)]


def _spooled(input: Input, closing: contextlib.ExitStack, resources: Resources) -> Input:
    """Take an array out of its pipe: into memory or, if it is large, into a temporary file."""
    source, spec = input.source, input.source.spec
    if source.access is not Access.FORWARD:
        return input
    whole = boxes.whole(spec.shape)
    if spec.nbytes <= resources.flight_bytes:
        return input._replace(source=ArraySource(source.read(whole), spec))
    import tempfile

    with write_errors(tempfile.gettempdir()):
        file = closing.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        band = boxes.block_of(spec.shape, resources.band_bytes // spec.dtype.itemsize)
        for box in boxes.cover(whole, band):
            file.write(source.read(box).data)
        file.flush()
    return input._replace(source=RawSource(Stream(file, spec.nbytes), 0, spec, spec.dtype))
