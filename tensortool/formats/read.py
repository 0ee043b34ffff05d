"""Open an input of any format."""

import contextlib
import functools
import io
import itertools
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from tensortool.core.pipeline import Access, Input, Source
from tensortool.core.resources import Note, ignore
from tensortool.core.spec import LAB, ArraySpec
from tensortool.errors import FileError, FormatError, TensorToolError
from tensortool.execute.pipelines import is_one_chunk
from tensortool.formats.format import ReadOptions
from tensortool.formats.registry import (
    FORMATS,
    MAGIC,
    MAGIC_LENGTH,
    NPY,
    FormatEntry,
    format_of_content,
    format_of_store,
    format_of_suffix,
    may_have_value_sidecars,
    sidecars_of,
)
from tensortool.system.streams import (
    Stream,
    Url,
    Version,
    Watch,
    absolute,
    changed,
    open_stream,
    version_of,
)

if TYPE_CHECKING:
    from tensortool.system.remote import Part


@contextlib.contextmanager
def open_input(
    path: str | bytes | os.PathLike[str], options: ReadOptions, note: Note
) -> Iterator[Iterator[Input]]:
    """Give the arrays in a file, pipe or store, at least one, each once its header has arrived.

    Read a source inside the `with` block and, from a pipe, before asking for the next. Leaving
    the block fails if the input has changed meanwhile, so commit no result before that.
    """
    path = os.fspath(path)
    opened, store = _open(path)
    with opened as stream, Watch() as watch:
        if status := stream.status:
            look = functools.partial(_identity, stream, options.in_place)
            watch.add(look, (status.st_ino, version_of(status)))
        inputs = _inputs(store or _format_of(stream), stream, options, note)
        yield _watched(inputs, stream.path, store, watch) if store and stream.path else inputs


@contextlib.contextmanager
def open_single(
    path: str | bytes | os.PathLike[str], options: ReadOptions, note: Note
) -> Iterator[Input]:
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


def whole_spec(path: str) -> tuple[FormatEntry, ArraySpec] | None:
    """Describe the array of an output, or return None if that is empty, cut or damaged."""
    try:
        opened, store = _open(path)
        with opened as stream:
            format = store or _format_of(stream)
            return format, format.load().whole_spec(stream)
    except TensorToolError:
        return None


def _open(
    path: str | bytes,
) -> tuple[contextlib.AbstractContextManager[Stream], FormatEntry | None]:
    """Open a file or a pipe, or else a store, which has no bytes but whose format is known."""
    if isinstance(path, bytes):
        # A file's contents. They have no name, but unlike a pipe they hold just one file.
        return Stream(io.BytesIO(path), path=""), None
    if isinstance(path, Url):
        return _open_url(path)
    try:
        return open_stream(path), None
    except FileError:
        if store := format_of_store(path):
            return Stream(io.BytesIO(), path=path), store
        raise


def _open_url(url: Url) -> tuple[Stream, FormatEntry | None]:
    """No server says what is a folder. Ask first for what the name suggests: a store or a file."""
    from tensortool.system.remote import open_url

    named = format_of_suffix(url)
    if named and not named.markers:
        return open_url(url), None
    failure = FileError("there is no such file or Zarr store")
    if not named:
        try:
            stream = open_url(url)
            if not stream.peek(MAGIC_LENGTH).lstrip().startswith(b"<"):  # a folder's index page
                return stream, None
            failure = FileError("it is a web page, and no array or picture")
        except FileError as error:
            failure = error
    for format in FORMATS:
        if _marker(url, "", format):
            return Stream(io.BytesIO(), path=url), format
    raise failure


def _marker(store: Url, member: str, format: FormatEntry) -> "Part | None":
    """Fetch the file that marks a remote store, or a member of it, as one of this format."""
    from tensortool.system.remote import Remote

    keys = (f"{member}/{name}".lstrip("/") for name in format.markers)
    return next(filter(None, (Remote(store).get(key) for key in keys)), None)


def modified_at(url: Url) -> int:
    """Return when a remote file, or a remote store's metadata, was last written."""
    from tensortool.system.remote import Remote

    stream, store = _open_url(url)
    with stream:
        part = _marker(url, "", store) if store else stream.size and Remote(url).get("", 0, 1)
    return part.modified_ns if part else 0


@contextlib.contextmanager
def _open_unwatched(
    path: str, options: ReadOptions, version: Version | None = None
) -> Iterator[Iterator[Input]]:
    """Open an input without notes, and without listing a store. A file must be of `version`."""
    opened, store = _open(path)
    with opened as stream:
        if version and stream.version not in (None, version):
            raise changed()
        yield _inputs(store or _format_of(stream), stream, options, ignore)


def _identity(stream: Stream, needs_name: bool) -> tuple[int, Version]:
    """Tell which file has an input's name now, and its version. The input may have another name."""
    try:
        status = os.stat(stream.path or stream.file.fileno())
    except OSError:
        if needs_name:
            raise
        status = os.fstat(stream.file.fileno())
    return status.st_ino, version_of(status)


def _watched(
    members: Iterator[Input], store: str, format: FormatEntry, watch: Watch
) -> Iterator[Input]:
    """Watch only the arrays that are read: an output may be on its way into the same group."""
    from tensortool.system.store import fingerprint

    for member in members:
        look: Callable[[], object]
        if isinstance(store, Url):  # once it is removed, all its chunks would seem to be absent
            look = functools.partial(_marker, store, member.key or "", format)
        else:
            look = functools.partial(fingerprint, os.path.join(store, member.key or ""))
        watch.add(look, look())
        yield member


def _format_of(stream: Stream) -> FormatEntry:
    # A pipe of arrays may be live, so wait for no more of it than is needed.
    is_npy = stream.peek(len(MAGIC)) == MAGIC
    return NPY if is_npy else format_of_content(stream.peek(MAGIC_LENGTH))


def _inputs(
    entry: FormatEntry, stream: Stream, options: ReadOptions, note: Note
) -> Iterator[Input]:
    """Give a format's arrays, with what is the same for every format added."""
    format, path = entry.load(), stream.path
    if options.frame is not None and format.abilities.arrays:
        note("--frame picks a frame of an image, and leaves arrays whole")
    for position, found in enumerate(format.open(stream, options, note)):
        if found.format is None:
            found = found._replace(format=entry.name)
        if path and not format.abilities.arrays and (names := _sidecars(path, found.spec, options)):
            from tensortool.formats.sidecars import with_sidecars

            found = with_sidecars(found, path, names, options, note)
        if path and position == 0 and _is_read_in_any_parts(found.source):
            reopen = functools.partial(_open_first, absolute(path), options, stream.version)
            found = found._replace(reopen=reopen)
        if options.nodata is not None:
            from tensortool.steps.nodata import declaring

            found = found.then(declaring(options.nodata, found.spec, options.copies_values, note))
        if found.spec.color == LAB and not options.copies_values:
            from tensortool.steps.color import for_blending

            # Binding does this too, but only after a --slice may have parted a from b.
            found = found.then(*for_blending(found.spec, note))
        if found.levels:
            found = found._replace(draft=functools.partial(_level, entry, stream, options, found))
        yield found


def _sidecars(path: str, spec: ArraySpec, options: ReadOptions) -> tuple[str, ...]:
    if options.sidecars is not None:
        return options.sidecars
    has_alpha = spec.palette is not None or spec.shape[-1] in (2, 4)
    is_needed = not options.values_only or may_have_value_sidecars(path, has_alpha)
    return sidecars_of(path) if is_needed else ()


def _level(entry: FormatEntry, stream: Stream, options: ReadOptions, of: Input, key: str) -> Input:
    """Open a stored level as the draft of an input."""
    from tensortool.steps.shape import Describe

    level = next(_inputs(entry, stream, options._replace(key=key, sidecars=()), ignore))
    return level.then(Describe(of.spec._replace(shape=level.spec.shape)))


def _is_read_in_any_parts(source: Source) -> bool:
    return not is_one_chunk(source) and source.access is not Access.FORWARD


@contextlib.contextmanager
def _open_first(path: str, options: ReadOptions, version: Version | None) -> Iterator[Input]:
    """Open an input again for a worker. The process that shares it out goes on watching it."""
    with _open_unwatched(path, options, version) as inputs:
        yield next(inputs)
