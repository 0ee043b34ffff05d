"""Open an input of any format."""

import contextlib
import functools
import itertools
import os
from collections.abc import Iterator

from tensortool.core.pipeline import Access, Input, Source
from tensortool.core.resources import Note, ignore
from tensortool.core.spec import LAB, ArraySpec
from tensortool.errors import FormatError
from tensortool.execute.run import is_one_chunk
from tensortool.formats.arrays.npy_header import MAGIC
from tensortool.formats.io.changes import Version, Watch, changed, version_of
from tensortool.formats.io.stream import Stream, open_stream
from tensortool.formats.options import ReadOptions
from tensortool.formats.registry import MAGIC_LENGTH, NPY, format_of_content, format_of_store


@contextlib.contextmanager
def open_input(
    path: str | os.PathLike[str], options: ReadOptions, note: Note
) -> Iterator[Iterator[Input]]:
    """Give the arrays in a file, pipe or store, at least one, each once its header has arrived.

    Read a source inside the `with` block and, from a pipe, before asking for the next. Leaving
    the block fails if the input has changed meanwhile, so commit no result before that.
    """
    path = os.fspath(path)
    if format := format_of_store(path):
        with Watch() as watch:
            inputs = _watched(format.open(path, options, note), path, watch)
            yield _completed(inputs, format.name, path, None, options, note)
        return
    with open_stream(path) as stream, Watch() as watch:
        if status := stream.status:
            watch.add(lambda: version_of(os.fstat(stream.file.fileno())), version_of(status))
            if options.in_place and stream.path:
                # A file that has taken its name meanwhile would be lost.
                watch.add(lambda: os.path.samestat(os.stat(path), status), True)
        yield _inputs_of(stream, options, note)


@contextlib.contextmanager
def open_single(path: str | os.PathLike[str], options: ReadOptions, note: Note) -> Iterator[Input]:
    """Like `open_input`, for an input that must hold exactly one array."""
    with open_input(path, options, note) as inputs:
        yield next(inputs)
        # This also tests a checksum that follows the values.
        if next(inputs, None) is not None:
            raise FormatError("it holds several arrays", hint="call numpy.load on the open file")


def first_specs(path: str, options: ReadOptions, count: int) -> list[ArraySpec]:
    """Describe up to `count` of an input's arrays, without reading their values."""
    with _open_unwatched(path, options) as inputs:
        return [input.spec for input in itertools.islice(inputs, count)]


@contextlib.contextmanager
def _open_unwatched(
    path: str, options: ReadOptions, version: Version | None = None
) -> Iterator[Iterator[Input]]:
    """Open an input without notes, and without listing a store. A file must be of `version`."""
    if format := format_of_store(path):
        inputs = format.open(path, options, ignore)
        yield _completed(inputs, format.name, path, None, options, ignore)
        return
    with open_stream(path) as stream:
        if version and stream.status and version_of(stream.status) != version:
            raise changed()
        yield _inputs_of(stream, options, ignore)


def _watched(members: Iterator[Input], store: str, watch: Watch) -> Iterator[Input]:
    """Watch only the arrays that are read: an output may be on its way into the same group."""
    from tensortool.formats.io.store import fingerprint

    for member in members:
        look = functools.partial(fingerprint, os.path.join(store, member.key or ""))
        watch.add(look, look())
        yield member


def _inputs_of(stream: Stream, options: ReadOptions, note: Note) -> Iterator[Input]:
    # A pipe of arrays may be live, so wait for no more of it than is needed.
    is_npy = stream.peek(len(MAGIC)) == MAGIC
    format = NPY if is_npy else format_of_content(stream.peek(MAGIC_LENGTH))
    inputs = format.open(stream, options, note)
    version = version_of(stream.status) if stream.status else None
    return _completed(inputs, format.name, stream.path, version, options, note)


def _completed(
    inputs: Iterator[Input],
    format: str,
    path: str | None,
    version: Version | None,
    options: ReadOptions,
    note: Note,
) -> Iterator[Input]:
    """Add what is the same for every format. `path` is None if only this process can read it."""
    for position, found in enumerate(inputs):
        if found.format is None:
            found = found._replace(format=format)
        if path and position == 0 and _is_read_in_any_parts(found.source):
            reopen = functools.partial(_open_first, _absolute(path), options, version)
            found = found._replace(reopen=reopen)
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
def _open_first(path: str, options: ReadOptions, version: Version | None) -> Iterator[Input]:
    """Open an input again for a worker. The process that shares it out goes on watching it."""
    with _open_unwatched(path, options, version) as inputs:
        yield next(inputs)


def _absolute(path: str) -> str:
    """Unlike `os.path.abspath`, leave `..` alone: it may follow a symbolic link."""
    return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
