"""NIfTI volumes, versions 1 and 2, plain or gzipped. The array has nibabel's shape."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tensortool.core.pipeline import Input, Sink, Step
from tensortool.core.resources import Note
from tensortool.core.spec import Array, ArraySpec, DType
from tensortool.formats.arrays import gzipped, nifti_header
from tensortool.formats.arrays.common import TransposedSink, note_dropped
from tensortool.formats.arrays.raw import DecompressedSource, RawSink
from tensortool.formats.io.output import Output
from tensortool.formats.io.stream import Stream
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
    with library_errors(_UNREADABLE):
        if stream.peek(len(gzipped.MAGIC)) == gzipped.MAGIC:
            stream = gzipped.inflated(stream)
        header = nifti_header.read(stream, note)
        spec = nifti_header.describe(header, note)
        slope, intercept = header.get_slope_inter()
    if any(stream.peek(1)) and stream.position < header.get_data_offset():
        spec = spec._replace(left_out=("the NIfTI header's extensions",))
    reverse = Transpose(tuple(reversed(range(len(spec.shape)))))
    (stored,) = reverse.result((spec,))
    source = _Voxels(stream, header.get_data_offset(), stored, header.get_data_dtype())
    steps: tuple[Step, ...] = (reverse,)
    if slope is not None and (slope, intercept) != (1, 0) and spec.dtype.kind != "V":
        steps = (_Rescale(float(slope), float(intercept or 0)), reverse)
    yield Input(source, steps)
    source.verify()


def create_sink(output: Output, spec: ArraySpec, options: WriteOptions, note: Note) -> Sink:
    axes = nifti_header.arrange(spec)
    header = nifti_header.build(spec, axes)
    note_dropped(spec, "NIfTI", note, nifti_header.HOLDS)
    order = tuple(axis for axis in reversed(axes) if axis is not None)
    (stored,) = Transpose(order).result((spec,))
    if options.format == "nii.gz":
        return TransposedSink(gzipped.GzipSink(output, stored, header, options), spec, order)
    options.note_idle_settings("nii", ("quality",), note)
    return TransposedSink(RawSink(output, stored, header), spec, order)
