"""`.npy` arrays, from files and from streams of concatenated arrays.

Axis names and the like cross a pipe in a comment in the header: words of the form `key=value`,
where what has several fields is JSON, escaped as in a URL. NumPy's public header functions neither
keep a comment nor cover version 3.

Users store such streams. Records are written by position, so a new field goes at the end of one.
"""

import ast
import functools
import math
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from numpy.lib import format as numpy_format

from tensortool.core.axes import check_names
from tensortool.core.coordinates import Coordinates, Ruler
from tensortool.core.pipeline import Input, Sink, Step
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec, Channel, DType, Field, Storage
from tensortool.errors import DTypeError, FormatError, TensorToolError
from tensortool.formats.format import TAGS, Abilities, Format, Holds, ReadOptions, WriteOptions
from tensortool.formats.metadata import Fates, note_dropped
from tensortool.formats.raw import RawSink, RawSource
from tensortool.formats.registry import MAGIC
from tensortool.system.output import Output
from tensortool.system.streams import Stream

_VERSIONS = {1: (2, "latin1"), 2: (4, "latin1"), 3: (4, "utf8")}  # width of the length, encoding
_ALIGNMENT = 64
_GROWTH_DIGITS = 21  # numpy.save leaves room for the first axis to grow in place
_MAX_LENGTH = 1 << 18  # ample for any real dtype, and quick to parse
_MAX_RANK = 64
_STRING = r"""(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_STRING_OR_PYTHON2_LONG = rf"({_STRING})|(?<=\d)L"

# `numpy.load` refuses a header of more than 10,000 bytes.
_MOST_RECORD_BYTES = 9000

_COMMENT = rf"""(?:{_STRING}|[^#'"])*+#(.*)"""
# A file has a comment only if it was saved from a pipe. One that replaces it gets one too.
_FATES = Fates("npy", "part", carried=["comment"], titles={"comment": ""})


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
        text += _comment_for(spec)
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
                return Header(_with_comment(spec, text) if "#" in text else spec, dtype, fortran)
    raise ValueError


def can_exist(shape: tuple[Any, ...], dtype: DType) -> bool:
    return (
        len(shape) <= _MAX_RANK
        and all(type(length) is int and length >= 0 for length in shape)
        and math.prod(filter(None, shape)) * max(dtype.itemsize, 1) <= sys.maxsize
        and dtype.subdtype is None
    )


class NpySource(RawSource):
    """The array at a stream's position, as it is stored. `steps` give it the declared shape."""

    def __init__(self, stream: Stream) -> None:
        header = read_header(stream)
        self._declared = stored = header.spec
        self.steps: tuple[Step, ...] = ()
        if header.fortran_order and sum(length > 1 for length in stored.shape) > 1:
            from tensortool.steps.shape import Transpose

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


def _comment_for(spec: ArraySpec) -> str:
    pairs = ""
    if spec.names:
        pairs += " axes=" + ",".join(_escape(name or "") for name in spec.names)
    if spec.color:
        pairs += " color=" + _escape(spec.color)
    if spec.bits:
        pairs += f" bits={spec.bits}"
    if spec.is_labels:
        pairs += " labels=1"
    if spec.nodata is not None:
        pairs += f" nodata={spec.nodata}"
    pairs += _records(spec)
    return pairs and " #" + pairs


def _for_comment(spec: ArraySpec) -> tuple[ArraySpec, ArraySpec, Holds]:
    """Return what a comment has room for, the spec with only the other fields, and what is held."""
    fields = tuple(
        field
        for field in spec.fields
        if field.family != _FATES.family and field.fits(spec.shape) and _is_json(field.value)
    )
    for kept in (fields, ()):
        if len(_records(written := spec._replace(fields=kept))) <= _MOST_RECORD_BYTES:
            others = tuple(field for field in spec.fields if field not in kept)
            return written, spec._replace(fields=others), ~TAGS
    bare = spec._replace(coordinates=None, channels=None, storage=Storage(), fields=())
    return bare, spec, Holds.NODATA


def _is_json(value: object) -> bool:
    if isinstance(value, tuple):
        return all(entry is None or _is_json(entry) for entry in value)
    return isinstance(value, str | int | float)


def _with_comment(spec: ArraySpec, header: str) -> ArraySpec:
    """Add to `spec` what the comment in a header's text says. Raise a `ValueError` if it is bad."""
    comment = re.match(_COMMENT, header)
    pairs = dict(word.partition("=")[::2] for word in comment[1].split()) if comment else {}
    if "axes" in pairs:
        names = tuple(_unescape(name) or None for name in pairs["axes"].split(","))
        try:
            check_names(names)
        except TensorToolError as error:
            raise ValueError from error
        if len(names) != len(spec.shape):
            raise ValueError
        spec = spec._replace(names=names if any(names) else None)
    if text := pairs.get("bits"):
        if not 0 < int(text) <= 16:
            raise ValueError
        spec = spec._replace(bits=int(text) if spec.dtype == "uint16" else None)
    if text := pairs.get("nodata"):
        nodata = int(text) if text.lstrip("-").isdigit() else float(text)
        spec = spec._replace(nodata=math.nan if math.isnan(nodata) else nodata)
    if "coordinates" in pairs:
        spec = spec._replace(
            coordinates=_coordinates(len(spec.shape), *_load(pairs["coordinates"]))
        )
    if "channels" in pairs:
        spec = spec._replace(
            channels=tuple(_channel(Channel(*each)) for each in _load(pairs["channels"]))
        )
    if "storage" in pairs:
        spec = spec._replace(storage=_storage(Storage(*_load(pairs["storage"]))))
    if "fields" in pairs:
        spec = spec._replace(fields=tuple(_field(Field(*each)) for each in _load(pairs["fields"])))
        if not all(field.fits(spec.shape) for field in spec.fields):
            raise ValueError
    spec = spec._replace(is_labels=pairs.get("labels") == "1")
    color = _printable(_unescape(pairs.get("color", "")))
    return spec._replace(color=None if color in ("", "RGB", "RGBA") else color)


def _records(spec: ArraySpec) -> str:
    records = {
        "coordinates": spec.coordinates,
        "channels": tuple(_trimmed(channel, Channel()) for channel in spec.channels or ()),
        "storage": _trimmed(spec.storage, Storage()),
        "fields": spec.fields,
    }
    return "".join(f" {key}={_dump(record)}" for key, record in records.items() if record)


def _trimmed(record: tuple[Any, ...], defaults: tuple[Any, ...]) -> tuple[Any, ...]:
    """Leave off the last fields if they have their defaults, which keeps a comment short."""
    while record and record[-1] == defaults[len(record) - 1]:
        record = record[:-1]
    return record


def _coordinates(rank: int, rulers: Any, dropped: Any, *rest: Any) -> Coordinates:
    coordinates = Coordinates(
        tuple(fields and _ruler(*fields) for fields in rulers),
        tuple(_ruler(*fields) for fields in dropped),
        *rest,
    )
    if len(rulers) > rank or not math.isfinite(coordinates.rotation().sum()):
        raise ValueError
    _printable(coordinates.system or "")
    return coordinates._replace(tags=tuple(dict(coordinates.tags).items()))


def _ruler(name: str, spacing: float, edge: float, unit: str | None) -> Ruler:
    if not (spacing and math.isfinite(spacing + edge)):
        raise ValueError
    return Ruler(_printable(name), spacing, edge, unit and _printable(unit))


def _channel(channel: Channel) -> Channel:
    _check_text(channel.role, channel.name, channel.unit, channel.color)
    _check_text(*(text for name, value in channel.items for text in (name, value)))
    return channel._replace(scale=float(channel.scale), offset=float(channel.offset))


def _field(field: Field) -> Field:
    _check_text(field.family, field.name)
    return field._replace(title=_printable(field.title))


def _storage(storage: Storage) -> Storage:
    _check_text(storage.flavor, storage.masked_dtype, *dict(storage.axis_names).values())
    return storage


def _check_text(*fields: object) -> None:
    if not all(isinstance(field, str | None) for field in fields):
        raise ValueError


def _printable(text: str) -> str:
    """Refuse text with control characters, which a terminal would obey when it is shown."""
    if not str.isprintable(text):
        raise ValueError
    return text


def _dump(record: tuple[Any, ...]) -> str:
    import json

    return _escape(json.dumps(record, separators=(",", ":")), safe='[],:"+')


def _load(text: str) -> Any:
    import json

    def frozen(value: Any) -> Any:
        hash(value := tuple(map(frozen, value)) if isinstance(value, list) else value)
        return value

    return frozen(json.loads(_unescape(text)))


def _escape(text: str, safe: str = "") -> str:
    if text.isascii() and text.isalnum():  # spares almost every command the import
        return text
    from urllib.parse import quote

    return quote(text, safe=safe, errors="surrogateescape")


def _unescape(text: str) -> str:
    if "%" not in text:
        return text
    from urllib.parse import unquote

    return unquote(text, errors="surrogateescape")


class _Npy(Format):
    abilities = Abilities(arrays=True, index_maps=True)

    def open(self, stream: Stream, options: ReadOptions, note: Note) -> Iterator[Input]:
        while True:
            source = NpySource(stream)
            if options.in_place and source.spec != ArraySpec(source.spec.shape, source.spec.dtype):
                source.spec = _FATES.account(source.spec, {"comment": True}, options)
            yield Input(source, source.steps)
            source.skip_rest()
            following = stream.peek(len(MAGIC))
            if not following:
                return
            if not MAGIC.startswith(following):
                raise source.overlong()

    def create(self, output: Output, spec: ArraySpec, options: WriteOptions, note: Note) -> Sink:
        options.note_idle_settings("npy", self.abilities.settings, note)
        annotated = bool(output.is_standard_pipe or _FATES.carried(spec)) and not options.plain
        written, rest, held = _for_comment(spec) if annotated else (spec, spec, Holds.NOTHING)
        header = build_header(written, annotated)
        note_dropped(rest, ".npy", note, held, keeps_color=annotated)
        return RawSink(output, spec, header)

    def whole_spec(self, stream: Stream) -> ArraySpec:
        source = NpySource(stream)  # it compares the header with the file's size
        return Input(source, source.steps).spec


FORMATS: dict[str, Format] = {"npy": _Npy()}
