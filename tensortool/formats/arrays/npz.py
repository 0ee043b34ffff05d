"""`.npz` archives, of which one member is read or written."""

import io
import zipfile
from collections.abc import Iterator
from typing import BinaryIO, cast

from numpy.lib import format as numpy_format

from tensortool.core.resources import Note
from tensortool.core.spec import Array
from tensortool.errors import FormatError
from tensortool.formats.arrays.npy import NpySource, note_dropped
from tensortool.formats.io.output import Output
from tensortool.formats.io.stream import Stream
from tensortool.formats.metadata import Metadata
from tensortool.formats.options import ReadOptions, WriteOptions
from tensortool.formats.source import Source, library_errors

_UNREADABLE = "the .npz file is damaged or unsupported"


def sources(stream: Stream, options: ReadOptions, note: Note) -> Iterator[Source]:
    with library_errors(_UNREADABLE):
        archive = zipfile.ZipFile(stream.rest_as_file(options.max_memory))
    for entry in _choose_members(archive, options):
        yield _open_member(archive, entry, options.max_memory)


def write(
    output: Output, array: Array, metadata: Metadata, options: WriteOptions, note: Note
) -> None:
    note_dropped(metadata, ".npz", note)
    method = zipfile.ZIP_DEFLATED if options.compression else zipfile.ZIP_STORED
    file = io.BytesIO()
    with (
        zipfile.ZipFile(file, "w", method, compresslevel=options.compression) as archive,
        archive.open("arr_0.npy", "w", force_zip64=True) as member,
    ):
        numpy_format.write_array(member, array, allow_pickle=False)
    output.write_whole([file.getbuffer()])


def _choose_members(archive: zipfile.ZipFile, options: ReadOptions) -> list[zipfile.ZipInfo]:
    members = {
        _key(entry): entry for entry in archive.infolist() if entry.filename.endswith(".npy")
    }
    key = options.key
    if not members:
        raise FormatError("it is a ZIP archive with no .npy array in it")
    if key is None and (len(members) == 1 or options.every_member):
        return list(members.values())
    if key is not None and (entry := members.get(key) or members.get(key.removesuffix(".npy"))):
        return [entry]
    raise FormatError(
        f"it holds {len(members)} arrays" if key is None else f"it holds no array named {key!r}",
        hint=f"pick one with --key: {', '.join(map(repr, members))}",
    )


def _open_member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, max_memory: int) -> Source:
    with library_errors(_UNREADABLE):
        member = NpySource(Stream(cast(BinaryIO, archive.open(entry))), max_memory)
    member.check_end(entry.file_size)

    def load() -> Array:
        with library_errors(_UNREADABLE):
            return member.read()

    metadata = member.metadata._replace(format="npz", key=_key(entry))
    return Source(member.shape, member.dtype, metadata, load, max_memory)


def _key(entry: zipfile.ZipInfo) -> str:
    return entry.filename.removesuffix(".npy")
