"""Open an input of any format."""

import contextlib
import functools
import itertools
import os
from collections.abc import Iterator

from tensortool.core.pipeline import Access, Input, Source
from tensortool.core.resources import Note, ignore
from tensortool.core.spec import LAB, ArraySpec
from tensortool.execute.run import is_one_chunk
from tensortool.formats.arrays.npy_header import MAGIC
from tensortool.formats.io.stream import open_stream
from tensortool.formats.options import ReadOptions
from tensortool.formats.registry import MAGIC_LENGTH, NPY, format_of_content, format_of_store


@contextlib.contextmanager
def open_input(
    path: str | os.PathLike[str], options: ReadOptions, note: Note
) -> Iterator[Iterator[Input]]:
    """Give the arrays in a file, pipe or store, at least one, each once its header has arrived.

    Read a source inside the `with` block and, from a pipe, before asking for the next.
    """
    path = os.fspath(path)
    if format := format_of_store(path):
        yield _completed(format.open(path, options, note), format.name, path, options, note)
        return
    with open_stream(path) as stream:
        # A pipe of arrays may be live, so wait for no more of it than is needed.
        is_npy = stream.peek(len(MAGIC)) == MAGIC
        format = NPY if is_npy else format_of_content(stream.peek(MAGIC_LENGTH))
        inputs = format.open(stream, options, note)
        yield _completed(inputs, format.name, stream.path, options, note)


def first_specs(path: str, options: ReadOptions, count: int) -> list[ArraySpec]:
    """Describe up to `count` of an input's arrays, without reading their values."""
    with open_input(path, options, ignore) as inputs:
        return [input.spec for input in itertools.islice(inputs, count)]


def _completed(
    inputs: Iterator[Input], format: str, path: str | None, options: ReadOptions, note: Note
) -> Iterator[Input]:
    """Add what is the same for every format. `path` is None if only this process can read it."""
    for position, found in enumerate(inputs):
        if found.format is None:
            found = found._replace(format=format)
        if path and position == 0 and _is_read_in_any_parts(found.source):
            found = found._replace(reopen=functools.partial(_open_first, _absolute(path), options))
        if options.nodata is not None:
            from tensortool.ops.holes import declaring

            found = found.then(declaring(options.nodata, found.spec, options.keeps_labels, note))
        if found.spec.color == LAB:
            from tensortool.formats.lab import for_blending

            found = for_blending(found, options, note)
        yield found


def _is_read_in_any_parts(source: Source) -> bool:
    return not is_one_chunk(source) and source.access is not Access.FORWARD


@contextlib.contextmanager
def _open_first(path: str, options: ReadOptions) -> Iterator[Input]:
    with open_input(path, options, ignore) as inputs:
        yield next(inputs)


def _absolute(path: str) -> str:
    """Unlike `os.path.abspath`, leave `..` alone: it may follow a symbolic link."""
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
