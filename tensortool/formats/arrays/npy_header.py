"""The header of a `.npy` array.

NumPy's public header functions neither keep a comment nor cover version 3.
"""

import ast
import functools
import math
import re
import sys
from typing import Any, NamedTuple

from numpy.lib import format as numpy_format

from tensortool.core.spec import ArraySpec, DType
from tensortool.errors import DTypeError, FormatError
from tensortool.formats.arrays.npy_comment import STRING, comment_for, with_comment
from tensortool.formats.io.stream import Stream

MAGIC = numpy_format.MAGIC_PREFIX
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
