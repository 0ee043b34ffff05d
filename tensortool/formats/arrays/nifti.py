"""NIfTI volumes, versions 1 and 2, plain or gzipped. The array has nibabel's shape."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tensortool.core.pipeline import Input, Sink, Step
from tensortool.core.resources import Loss, Note
from tensortool.core.spec import Array, ArraySpec, DType
from tensortool.errors import FormatError
from tensortool.formats.arrays import gzipped, nifti_header
from tensortool.formats.arrays.common import TransposedSink, carrying, note_dropped, take_carried
from tensortool.formats.arrays.raw import DecompressedSource, RawSink
from tensortool.formats.io.output import Output
from tensortool.formats.io.stream import CHUNK, Stream
from tensortool.formats.options import ReadOptions, WriteOptions
from tensortool.formats.source import library_errors
from tensortool.ops.pointwise import Pointwise
from tensortool.ops.transpose import Transpose

SETTINGS = ("compression",)
_UNREADABLE = "the NIfTI file is damaged or unsupported"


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


def open_arrays(stream: Stream, options: ReadOptions, note: Note) -> Iterator[Input]:
    is_piped = stream.size is None
    with library_errors(_UNREADABLE):
        if stream.peek(len(gzipped.MAGIC)) == gzipped.MAGIC:
            stream = gzipped.inflated(stream)
        start = stream.position
        header = nifti_header.read(stream, note)
        spec = nifti_header.describe(header, note)
        slope, intercept = header.get_slope_inter()
        offset = start + header.get_data_offset()
        if _has_extensions(stream, offset):
            spec = spec._replace(left_out=("the NIfTI header's extensions",))
    if options.in_place:
        spec = carrying(spec, "nifti", nifti_header.other_fields(header))
    # The first axis is innermost, but for the colours of a voxel, which lie side by side.
    rank = len(header.get_data_shape())
    reverse = Transpose((*reversed(range(rank)), *range(rank, len(spec.shape))))
    (stored,) = reverse.result((spec,))
    is_color = rank < len(spec.shape)
    source = _Voxels(stream, offset, stored, spec.dtype if is_color else header.get_data_dtype())
    steps: tuple[Step, ...] = (reverse,)
    if slope is not None and (slope, intercept) != (1, 0) and not is_color:
        steps = (_Rescale(float(slope), float(intercept or 0)), reverse)
    yield Input(source, steps)
    if following := source.verify():
        if is_piped or following.startswith(gzipped.MAGIC) or nifti_header.kind_of(following):
            raise FormatError(
                "more data follows the NIfTI volume",
                hint="give one file at a time, or pipe .npy arrays",
            )
        note(Loss("the bytes that follow its last voxel are left out"))


def _has_extensions(stream: Stream, offset: int) -> bool:
    """Tell whether anything but zeros lies between the header and the values."""
    while stream.position < offset and (gap := stream.read(min(offset - stream.position, CHUNK))):
        if gap.strip(b"\0"):
            return True
    return False


def create_sink(output: Output, spec: ArraySpec, options: WriteOptions, note: Note) -> Sink:
    spec, carried = take_carried(spec, "nifti")
    axes, colors = nifti_header.arrange(spec), nifti_header.color_axis(spec)
    header = nifti_header.build(spec, axes, carried, note)
    note_dropped(spec, "NIfTI", note, nifti_header.HOLDS)
    order = tuple(axis for axis in (*reversed(axes), colors) if axis is not None)
    (stored,) = Transpose(order).result((spec,))
    if options.format == "nii.gz":
        return TransposedSink(gzipped.GzipSink(output, stored, header, options), spec, order)
    options.note_idle_settings("nii", ("quality",), note)
    return TransposedSink(RawSink(output, stored, header), spec, order)
