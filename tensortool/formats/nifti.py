"""NIfTI volumes, versions 1 and 2, plain or gzipped. The array has nibabel's shape."""

import struct
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from isal import igzip, isal_zlib

from tensortool.core.boxes import Box
from tensortool.core.pipeline import Input, Sink, Step
from tensortool.core.resources import Loss, Note
from tensortool.core.spec import Array, ArraySpec, DType
from tensortool.errors import FormatError, library_errors
from tensortool.formats import nifti_header
from tensortool.formats.format import Abilities, Format, ReadOptions, WriteOptions
from tensortool.formats.metadata import note_dropped
from tensortool.formats.nifti_header import FATES, HOLDS
from tensortool.formats.raw import (
    BEST_DEFLATE_RATIO,
    DecompressedSource,
    RawSink,
    TransposedSink,
    deflate,
)
from tensortool.steps.shape import Transpose
from tensortool.steps.values import Pointwise
from tensortool.system.output import Output
from tensortool.system.streams import CHUNK, Stream
from tensortool.system.threads import for_each, workers_for

_GZIP_MAGIC = b"\x1f\x8b"
# Deflated, with no name, no time and no known system.
_GZIP_HEADER = _GZIP_MAGIC + b"\x08\0\0\0\0\0\0\xff"
_LAST_BLOCK = b"\x03\0"
_PIECE_BYTES = 512 << 10

_UNREADABLE = "the NIfTI file is damaged or unsupported"


def _inflated(stream: Stream) -> Stream:
    """Return what a gzip stream holds, as a pipe. Its checksum is tested at its end."""
    # The stream's own file lacks the bytes that have been peeked at.
    file = types.SimpleNamespace(read=stream.read, readinto=stream.read_into)
    return Stream(cast(Any, igzip.IGzipFile)(fileobj=file, mode="rb"))


class _GzipSink(Sink):
    """Writes a header and the values. Pieces are deflated apart, and join into one stream."""

    in_order = True

    def __init__(
        self, output: Output, spec: ArraySpec, header: bytes, options: WriteOptions
    ) -> None:
        output.check_room(spec.nbytes // (1 if options.compression == 0 else BEST_DEFLATE_RATIO))
        self._output, self._dtype, self._options = output, spec.dtype, options
        # It waits for the first values, so that a job that is refused sends nothing down a pipe.
        self._unwritten = _GZIP_HEADER + deflate(memoryview(header), options.compression)
        self._checksum, self._size = isal_zlib.crc32(header), len(header)

    def write(self, box: Box, values: Array) -> None:
        data = np.ascontiguousarray(values, self._dtype).reshape(-1).view(np.uint8).data
        pieces = dict.fromkeys(range(0, len(data), _PIECE_BYTES), b"")

        def deflate_piece(start: int) -> None:
            pieces[start] = deflate(data[start : start + _PIECE_BYTES], self._options.compression)

        for_each(deflate_piece, list(pieces), workers_for(len(data), self._options.threads))
        self._checksum, self._size = isal_zlib.crc32(data, self._checksum), self._size + len(data)
        self._send(*pieces.values())

    def finish(self) -> None:
        self._send(_LAST_BLOCK + struct.pack("<II", self._checksum, self._size % (1 << 32)))

    def _send(self, *parts: bytes) -> None:
        for part in (self._unwritten, *parts):
            self._output.write(part)
        self._unwritten = b""


class _Voxels(DecompressedSource):
    """The values as they are stored, with the first axis innermost."""

    description = "a compressed or piped NIfTI file"
    failure = _UNREADABLE

    def __init__(self, stream: Stream, offset: int, spec: ArraySpec, stored_dtype: DType) -> None:
        super().__init__(stream, offset, spec, stored_dtype)
        if stream.size is not None and stream.size < offset + spec.nbytes:
            raise self._truncated(stream.size)


@dataclass(frozen=True)
class _Rescale(Pointwise):
    """Applies `scl_slope` and `scl_inter`."""

    slope: float
    intercept: float

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return spec._replace(dtype=np.promote_types(spec.dtype, np.float32))

    def apply(self, values: Array, note: Note) -> Array:
        scaled: Array = np.multiply(
            values, self.slope, dtype=np.promote_types(values.dtype, np.float32)
        )
        scaled += self.intercept
        return scaled


def _has_extensions(stream: Stream, offset: int) -> bool:
    """Tell whether anything but zeros lies between the header and the values."""
    while stream.position < offset and (gap := stream.read(min(offset - stream.position, CHUNK))):
        if gap.strip(b"\0"):
            return True
    return False


class _Nifti(Format):
    def __init__(self, is_gzipped: bool) -> None:
        self._is_gzipped, self._name = is_gzipped, "nii.gz" if is_gzipped else "nii"
        self.abilities = Abilities(HOLDS, ("compression",) if is_gzipped else (), arrays=True)

    def open(self, stream: Stream, options: ReadOptions, note: Note) -> Iterator[Input]:
        is_piped = stream.size is None
        with library_errors(_UNREADABLE):
            if stream.peek(len(_GZIP_MAGIC)) == _GZIP_MAGIC:
                stream = _inflated(stream)
            start = stream.position
            header = nifti_header.read(stream, note)
            spec = nifti_header.describe(header, note)
            slope, intercept = header.get_slope_inter()
            offset = start + header.get_data_offset()
            extensions = {"extensions": None} if _has_extensions(stream, offset) else {}
            spec = FATES.account(spec, nifti_header.items(header) | extensions, options)
        # The first axis is innermost, but for the colours of a voxel, which lie side by side.
        rank = len(header.get_data_shape())
        reverse = Transpose((*reversed(range(rank)), *range(rank, len(spec.shape))))
        (stored,) = reverse.result((spec,))
        is_color = rank < len(spec.shape)
        stored_dtype = spec.dtype if is_color else header.get_data_dtype()
        source = _Voxels(stream, offset, stored, stored_dtype)
        steps: tuple[Step, ...] = (reverse,)
        if slope is not None and (slope, intercept) != (1, 0) and not is_color:
            steps = (_Rescale(float(slope), float(intercept or 0)), reverse)
        yield Input(source, steps)
        if following := source.verify():
            if is_piped or following.startswith(_GZIP_MAGIC) or nifti_header.kind_of(following):
                raise FormatError(
                    "more data follows the NIfTI volume",
                    hint="give one file at a time, or pipe .npy arrays",
                )
            note(Loss("the bytes that follow its last voxel are left out"))

    def create(self, output: Output, spec: ArraySpec, options: WriteOptions, note: Note) -> Sink:
        options.note_idle_settings(self._name, self.abilities.settings, note)
        header, order, spec = nifti_header.build(spec, options)
        note_dropped(spec, "NIfTI", note, HOLDS, tables=[FATES])
        (stored,) = Transpose(order).result((spec,))
        if self._is_gzipped:
            return TransposedSink(_GzipSink(output, stored, header, options), spec, order)
        return TransposedSink(RawSink(output, stored, header), spec, order)

    def rearranges(self, result: ArraySpec, found: ArraySpec, options: WriteOptions) -> bool:
        from tensortool.formats.fit import has_same_planes

        is_packed = nifti_header.packing(result) is not None
        return has_same_planes(_Rescale(1, 0).describe(result) if is_packed else result, found)


FORMATS: dict[str, Format] = {"nii": _Nifti(is_gzipped=False), "nii.gz": _Nifti(is_gzipped=True)}
