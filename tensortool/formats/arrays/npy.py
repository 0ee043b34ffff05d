"""`.npy` arrays, from files and from streams of concatenated arrays."""

from collections.abc import Iterator

from tensortool.core.pipeline import Input, Sink, Step
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec
from tensortool.errors import FormatError
from tensortool.formats.arrays.common import carrying, note_dropped, take_carried
from tensortool.formats.arrays.npy_comment import records_fit
from tensortool.formats.arrays.npy_header import MAGIC, build_header, read_header
from tensortool.formats.arrays.raw import RawSink, RawSource
from tensortool.formats.io.output import Output
from tensortool.formats.io.stream import Stream
from tensortool.formats.meaning import TAGS, Meaning
from tensortool.formats.options import ReadOptions, WriteOptions
from tensortool.ops.transpose import Transpose

SETTINGS = ()


class NpySource(RawSource):
    """The array at a stream's position, as it is stored. `steps` give it the declared shape."""

    def __init__(self, stream: Stream) -> None:
        header = read_header(stream)
        self._declared = stored = header.spec
        self.steps: tuple[Step, ...] = ()
        if header.fortran_order and sum(length > 1 for length in stored.shape) > 1:
            reverse = Transpose(tuple(reversed(range(len(stored.shape)))))
            (stored,) = reverse.result((stored,))
            self.steps = (reverse,)
            self.description = f"a Fortran-ordered array from {self.description}"
        super().__init__(stream, stream.position, stored, header.stored_dtype)
        self._end = stream.position + stored.nbytes
        if stream.size is not None and not self._has_successor(stream.size):
            self.check_end(stream.size)

    def skip_rest(self) -> None:
        self._advance_to(self._end)

    def check_end(self, end: int) -> None:
        """Refuse a header that does not account for exactly the bytes up to `end`."""
        if end < self._end:
            raise self._truncated(end)
        if end > self._end:
            raise self.overlong()

    def overlong(self) -> FormatError:
        return FormatError(
            f"the header declares shape {self._declared.shape} of {self._declared.dtype}, "
            "but more data follows, and it is not another .npy array"
        )

    def _has_successor(self, size: int) -> bool:
        following = bytearray(len(MAGIC))
        if self._end < size:
            self._stream.read_at(self._end, memoryview(following))
        return following == MAGIC

    def _truncated(self, end: int) -> FormatError:
        spec = self._declared
        return FormatError(
            f"it is truncated: shape {spec.shape} of {spec.dtype} takes {spec.nbytes} bytes, "
            f"but only {end - self._offset} follow the header"
        )


def open_arrays(stream: Stream, options: ReadOptions, note: Note) -> Iterator[Input]:
    while True:
        source = NpySource(stream)
        if options.in_place and source.spec != ArraySpec(source.spec.shape, source.spec.dtype):
            source.spec = carrying(source.spec, "npy", {"has_comment": True})
        yield Input(source, source.steps)
        source.skip_rest()
        following = stream.peek(len(MAGIC))
        if not following:
            return
        if not MAGIC.startswith(following):
            raise source.overlong()


def create_sink(output: Output, spec: ArraySpec, options: WriteOptions, note: Note) -> Sink:
    spec, carried = take_carried(spec, "npy")
    annotated = (output.is_standard_pipe or "has_comment" in carried) and not options.plain
    header = build_header(spec, annotated)
    held = Meaning.NOTHING
    if annotated:
        held = ~TAGS if records_fit(spec) else Meaning.NO_DATA_VALUE
    note_dropped(spec, ".npy", note, held, keeps_color=annotated)
    return RawSink(output, spec, header)
