"""`.npy` arrays, from files and from streams of concatenated arrays.

NumPy's public header functions neither keep a comment nor cover version 3.
"""

import ast
import functools
import math
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from numpy.lib import format as numpy_format

from tensortool.core.pipeline import Input, Sink, Step
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec, DType
from tensortool.errors import DTypeError, FormatError
from tensortool.formats.arrays import carrying, note_dropped, take_carried
from tensortool.formats.metadata import TAGS, Meaning
from tensortool.formats.npy_comment import STRING, comment_for, records_fit, with_comment
from tensortool.formats.options import ReadOptions, WriteOptions
from tensortool.formats.raw import RawSink, RawSource
from tensortool.formats.registry import MAGIC
from tensortool.steps.shape import Transpose
from tensortool.system.output import Output
from tensortool.system.streams import Stream

_VERSIONS = {1: (2, "latin1"), 2: (4, "latin1"), 3: (4, "utf8")}  # width of the length, encoding
_ALIGNMENT = 64
_GROWTH_DIGITS = 21  # numpy.save leaves room for the first axis to grow in place
_MAX_LENGTH = 1 << 18  # ample for any real dtype, and quick to parse
_MAX_RANK = 64
_STRING_OR_PYTHON2_LONG = rf"({STRING})|(?<=\d)L"


class Header(NamedTuple):
    spec: ArraySpec
    # The spec's type, in the file's byte order.
    stored_dtype: DType
    fortran_order: bool


def read_header(stream: Stream) -> Header:
    start = _read_exactly(stream, len(MAGIC) + 2)
    major, minor = start[-2:]
    if not start.startswith(MAGIC):
        raise FormatError(f"expected a .npy array, but found {start!r}")
    if major not in _VERSIONS or minor:
        raise FormatError(f".npy version {major}.{minor} is unknown")
    width, encoding = _VERSIONS[major]
    length = int.from_bytes(_read_exactly(stream, width), "little")
    if length > _MAX_LENGTH:
        raise FormatError(f"the .npy header is damaged: it claims to be {length} bytes long")
    raw = _read_exactly(stream, length)
    try:
        header = _parse(raw.decode(encoding).strip())
    except (
        ValueError,
        TypeError,
        SyntaxError,
        LookupError,
        OverflowError,
        MemoryError,
        RecursionError,
    ) as error:
        raise FormatError(f"the .npy header is damaged: {raw.rstrip()[:100]!r}") from error
    if header.stored_dtype.hasobject:
        raise FormatError(
            "it holds pickled Python objects, which are never loaded because they can run code",
            hint="save it as an array of numbers",
        )
    return header


def build_header(spec: ArraySpec, annotated: bool = False) -> bytes:
    """Return the header that `numpy.save` writes; if `annotated`, with the comment too."""
    if spec.dtype.hasobject:
        raise DTypeError("an array of Python objects cannot be saved without pickling it")
    shape = tuple(map(int, spec.shape))
    descr = numpy_format.dtype_to_descr(spec.dtype)
    text = f"{{'descr': {descr!r}, 'fortran_order': False, 'shape': {shape!r}, }}"
    if annotated:
        text += comment_for(spec)
    if shape:
        text += " " * (_GROWTH_DIGITS - len(str(shape[0])))
    if max(text) > "\xff":
        return _frame(text, 3)
    try:
        return _frame(text, 1)
    except OverflowError:
        return _frame(text, 2)


def _frame(text: str, version: int) -> bytes:
    width, encoding = _VERSIONS[version]
    start = MAGIC + bytes([version, 0])
    body = text.encode(encoding)
    body += b" " * (_ALIGNMENT - (len(start) + width + len(body) + 1) % _ALIGNMENT) + b"\n"
    return start + len(body).to_bytes(width, "little") + body


def _read_exactly(stream: Stream, count: int) -> bytes:
    data = stream.read(count)
    if len(data) < count:
        raise FormatError("it is truncated: it ends inside the .npy header")
    return data


@functools.lru_cache(maxsize=16)
def _evaluate(text: str) -> Any:
    """Cached, because the files of a directory share a few headers, and compiling one is slow."""
    try:
        return ast.literal_eval(text)
    except SyntaxError:
        return ast.literal_eval(re.sub(_STRING_OR_PYTHON2_LONG, r"\1", text))


def _parse(text: str) -> Header:
    match _evaluate(text):
        case {"descr": descr, "fortran_order": bool(fortran), "shape": tuple(shape), **rest}:
            dtype = numpy_format.descr_to_dtype(descr)
            if not rest and can_exist(shape, dtype):
                spec = ArraySpec(shape, dtype.newbyteorder("="))
                return Header(with_comment(spec, text) if "#" in text else spec, dtype, fortran)
    raise ValueError


def can_exist(shape: tuple[Any, ...], dtype: DType) -> bool:
    return (
        len(shape) <= _MAX_RANK
        and all(type(length) is int and length >= 0 for length in shape)
        and math.prod(filter(None, shape)) * max(dtype.itemsize, 1) <= sys.maxsize
        and dtype.subdtype is None
    )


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
