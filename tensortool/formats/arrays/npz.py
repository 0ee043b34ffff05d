"""`.npz` archives, of which one member is read or written."""

import functools
import io
import zipfile
from collections.abc import Iterator
from typing import BinaryIO, cast

from numpy.lib import format as numpy_format

from tensortool.core.pipeline import Input, Sink
from tensortool.core.resources import Note
from tensortool.core.spec import Array, ArraySpec
from tensortool.errors import FormatError
from tensortool.formats.arrays.common import choose_members, note_dropped
from tensortool.formats.arrays.npy import NpySource
from tensortool.formats.arrays.raw import DecompressedSource
from tensortool.formats.io.output import Output
from tensortool.formats.io.stream import Stream
from tensortool.formats.options import ReadOptions, WriteOptions
from tensortool.formats.source import EncodedSink, library_errors

SETTINGS = ("compression",)
_UNREADABLE = "the .npz file is damaged or unsupported"


class _MemberSource(DecompressedSource, NpySource):
    """A `.npy` array that is decompressed as it is read."""

    description = "a .npz file"
    failure = _UNREADABLE

    def __init__(self, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> None:
        with library_errors(_UNREADABLE):
            super().__init__(Stream(cast(BinaryIO, archive.open(entry))))
        self.check_end(entry.file_size)


def open_arrays(stream: Stream, options: ReadOptions, note: Note) -> Iterator[Input]:
    with library_errors(_UNREADABLE):
        archive = zipfile.ZipFile(stream.rest_as_file(options.max_memory))
    entries = {
        entry.filename.removesuffix(".npy"): entry
        for entry in archive.infolist()
        if entry.filename.endswith(".npy")
    }
    if not entries:
        raise FormatError("it is a ZIP archive with no .npy array in it")
    wanted = options.key
    if wanted and wanted not in entries and wanted.removesuffix(".npy") in entries:
        wanted = wanted.removesuffix(".npy")
    for key in choose_members(entries, wanted, options.every_member):
        source = _MemberSource(archive, entries[key])
        yield Input(source, source.steps, key=key)
        source.verify()


def create_sink(output: Output, spec: ArraySpec, options: WriteOptions, note: Note) -> Sink:
    note_dropped(spec, ".npz", note)
    return EncodedSink(spec, functools.partial(_write, output, options.compression))


def _write(output: Output, compression: int | None, array: Array) -> None:
    method = zipfile.ZIP_DEFLATED if compression else zipfile.ZIP_STORED
    file = io.BytesIO()
    with (
        zipfile.ZipFile(file, "w", method, compresslevel=compression) as archive,
        archive.open("arr_0.npy", "w", force_zip64=True) as member,
    ):
        numpy_format.write_array(member, array, allow_pickle=False)
    output.write_whole([file.getbuffer()])
