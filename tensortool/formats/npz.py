"""`.npz` archives, of which one member is read or written."""

import functools
import io
import zipfile
from collections.abc import Iterator
from typing import BinaryIO, cast

from numpy.lib import format as numpy_format

from tensortool.core.pipeline import EncodedSink, Input, Sink
from tensortool.core.resources import Note, ignore
from tensortool.core.spec import Array, ArraySpec
from tensortool.errors import FormatError, library_errors
from tensortool.formats.format import (
    AS_STORED,
    Abilities,
    Format,
    ReadOptions,
    WriteOptions,
    choose_members,
)
from tensortool.formats.metadata import Fates, note_dropped
from tensortool.formats.npy import NpySource
from tensortool.formats.raw import BEST_DEFLATE_RATIO, DecompressedSource
from tensortool.system.output import Output
from tensortool.system.streams import Stream

_UNREADABLE = "the .npz file is damaged or unsupported"
# The record that ends an archive. Only a comment may follow it, of up to 64 KiB.
_END_MAGIC, _END_BYTES = b"PK\x05\x06", 22
_MOST_TAIL_BYTES = _END_BYTES + (64 << 10)
_NUMPY_LEVEL = 6  # of `numpy.savez_compressed`
_UNNAMED = "arr_0.npy"
FATES = Fates(
    "npz",
    "member",
    carried=("name", "key", "level"),
    # A name that was given as --key is no news.
    titles={"name": "the array's name", "key": "", "level": "", "comment": "its comment"},
)


class _MemberSource(DecompressedSource, NpySource):
    """A `.npy` array that is decompressed as it is read."""

    description = "a .npz file"
    failure = _UNREADABLE

    def __init__(self, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> None:
        with library_errors(_UNREADABLE):
            super().__init__(Stream(cast(BinaryIO, archive.open(entry))))
        self.check_end(entry.file_size)


def _check_alone(archive: zipfile.ZipFile, file: BinaryIO) -> None:
    """Refuse joined files: zipfile takes the last archive, and ignores what lies around it."""
    start = min((entry.header_offset for entry in archive.infolist()), default=0)
    file.seek(max(file.seek(0, io.SEEK_END) - _MOST_TAIL_BYTES, 0))
    following = file.read().rpartition(_END_MAGIC)[2]
    if start > 0 or any(following[_END_BYTES - len(_END_MAGIC) + len(archive.comment) :]):
        raise FormatError(
            "more data follows the .npz file", hint="give one file at a time, or pipe .npy arrays"
        )


def _accounted(
    spec: ArraySpec, archive: zipfile.ZipFile, entry: zipfile.ZipInfo, options: ReadOptions
) -> ArraySpec:
    """Record all that an archive holds besides one member's values."""
    found: dict[str, object] = {"comment": None} if archive.comment or entry.comment else {}
    if entry.filename != _UNNAMED:
        found["name" if options.key is None else "key"] = entry.filename
    if options.in_place:
        found["level"] = 0 if entry.compress_type == zipfile.ZIP_STORED else _NUMPY_LEVEL
        if spec != ArraySpec(spec.shape, spec.dtype):
            spec = spec.leaving_out("the comment in the array's header")
    # Other arrays are there to be picked, and so are lost only if the file is replaced.
    others = (other.filename for other in archive.infolist() if other is not entry)
    if any(options.in_place or not name.endswith((".npy", "/")) for name in others):
        spec = spec.leaving_out("its other members")
    return FATES.account(spec, found, options)


def _write(output: Output, name: str, compression: int | None, array: Array) -> None:
    method = zipfile.ZIP_DEFLATED if compression else zipfile.ZIP_STORED
    file = io.BytesIO()
    with (
        zipfile.ZipFile(file, "w", method, compresslevel=compression) as archive,
        archive.open(name, "w", force_zip64=True) as member,
    ):
        numpy_format.write_array(member, array, allow_pickle=False)
    output.write_whole([file.getbuffer()])


class _Npz(Format):
    abilities = Abilities(settings=("compression",), arrays=True, index_maps=True)

    def open(self, stream: Stream, options: ReadOptions, note: Note) -> Iterator[Input]:
        with library_errors(_UNREADABLE):
            file = stream.rest_as_file(options.max_memory)
            archive = zipfile.ZipFile(file)
            _check_alone(archive, file)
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
            source.spec = _accounted(source.spec, archive, entries[key], options)
            yield Input(source, source.steps, key=key)
            source.verify()

    def create(self, output: Output, spec: ArraySpec, options: WriteOptions, note: Note) -> Sink:
        options.note_idle_settings("npz", self.abilities.settings, note)
        carried = FATES.carried(spec)
        note_dropped(spec, ".npz", note, tables=[FATES])
        level = carried.get("level") if options.compression is None else options.compression
        output.check_room(spec.nbytes // (BEST_DEFLATE_RATIO if level else 1))
        name = carried.get("name") or carried.get("key", _UNNAMED)
        return EncodedSink(spec, functools.partial(_write, output, name, level))

    def whole_spec(self, stream: Stream) -> ArraySpec:
        return next(self.open(stream, AS_STORED, ignore)).spec  # an archive's index is at its end


FORMATS: dict[str, Format] = {"npz": _Npz()}
