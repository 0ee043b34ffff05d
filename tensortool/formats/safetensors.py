"""safetensors checkpoints, of which one tensor is read.

The header is parsed here: the library opens only a file with a name, and maps it into memory, where
a truncation is a crash. Its NumPy interface has no bfloat16, and would hold a whole tensor at once.
"""

import json
import math
import re
import tempfile
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple, cast

import numpy as np

from tensortool.core.boxes import Shape
from tensortool.core.pipeline import Input, Sink
from tensortool.core.resources import Loss, Note
from tensortool.core.spec import Array, ArraySpec
from tensortool.errors import FormatError, library_errors
from tensortool.formats.format import Abilities, Format, ReadOptions, WriteOptions, choose_members
from tensortool.formats.metadata import Fates
from tensortool.formats.npy import can_exist
from tensortool.formats.raw import RawSource
from tensortool.steps.values import Pointwise
from tensortool.system.output import Output
from tensortool.system.streams import CHUNK, Stream

# NumPy's code for each type that it has. A bfloat16 is read as its bits.
_TYPES = {"BOOL": "b1", "BF16": "u2", "F16": "f2", "F32": "f4", "F64": "f8", "C64": "c8"}
_TYPES |= {f"{kind}{8 * size}": f"{kind.lower()}{size}" for kind in "UI" for size in (1, 2, 4, 8)}
_LENGTH_BYTES = 8
_MOST_HEADER_BYTES = 100_000_000  # the format's own limit
# `format` names the library that saved it.
FATES = Fates("safetensors", "metadata", stale=["format"])


class _Tensor(NamedTuple):
    # As the format spells it: F32, BF16, F8_E4M3, BOOL and so on.
    dtype: str
    shape: Shape
    offset: int


class _WidenBfloat16(Pointwise):
    """A bfloat16 is the upper half of a float32."""

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return spec._replace(dtype=np.dtype(np.float32))

    def apply(self, values: Array, note: Note) -> Array:
        bits = values.astype(np.uint32)
        bits <<= 16
        return bits.view(np.float32)


def _read_header(stream: Stream, size: int) -> tuple[dict[str, _Tensor], dict[str, Any]]:
    """Return the tensors, which must fill the rest of the file with no gaps, and the metadata."""
    length = int.from_bytes(stream.read(_LENGTH_BYTES), "little")
    if length > min(size - stream.position, _MOST_HEADER_BYTES):
        raise ValueError(f"its header claims to be {length} bytes long")
    entries: dict[str, Any] = json.loads(stream.read(length))
    metadata = dict(entries.pop("__metadata__", None) or {})
    tensors, end = {}, 0
    for key, entry in sorted(entries.items(), key=lambda item: item[1]["data_offsets"]):
        tensor = _Tensor(entry["dtype"], tuple(entry["shape"]), stream.position + end)
        if not can_exist(tensor.shape, np.dtype(np.uint64)):
            raise ValueError(f"tensor {key!r} declares an impossible shape")
        start, end = end, end + math.prod(tensor.shape) * _bits(tensor.dtype) // 8
        if entry["data_offsets"] != [start, end]:
            raise ValueError(f"the place of tensor {key!r} does not fit its shape")
        tensors[key] = tensor
    if stream.position + end > size:
        raise ValueError("it is truncated")
    if stream.position + end < size:
        raise ValueError("more data follows its last tensor")
    return tensors, metadata


def _open(stream: Stream, tensor: _Tensor, note: Note) -> Input:
    stored = np.dtype(f"<{_TYPES[tensor.dtype]}")
    spec = ArraySpec(tensor.shape, stored.newbyteorder("="))
    input = Input(RawSource(stream, tensor.offset, spec, stored))
    if tensor.dtype != "BF16":
        return input
    note("bfloat16 is widened to float32, which holds every value exactly")
    return input.then(_WidenBfloat16())


def _bits(dtype: str) -> int:
    if not (spelled := re.fullmatch(r"BOOL|[A-Z]+([0-9]+)[A-Z0-9_]*", dtype)):
        raise ValueError(f"there is no type {dtype!r}")
    return int(spelled[1] or 8)


class _Safetensors(Format):
    abilities = Abilities(arrays=True)

    def open(self, stream: Stream, options: ReadOptions, note: Note) -> Iterator[Input]:
        if stream.size is None:
            # Tensors are read in the order of their names, and a pipe cannot go back.
            with tempfile.TemporaryFile() as copy:
                copy.writelines(iter(lambda: stream.read(CHUNK), b""))
                size = copy.tell()
                copy.seek(0)
                yield from self.open(Stream(cast(BinaryIO, copy), size), options, note)
            return
        with library_errors("the safetensors file is damaged or unsupported"):
            tensors, metadata = _read_header(stream, stream.size)
        if not tensors:
            raise FormatError("it holds no tensor")
        for key in choose_members(sorted(tensors), options.key, options.every_member):
            if (kind := tensors[key].dtype) in _TYPES:
                input = _open(stream, tensors[key], note)
                spec = FATES.account(input.source.spec, metadata, options)
                rest = ["the checkpoint's names and other tensors"] if options.in_place else []
                input.source.spec = spec.leaving_out(*rest)
                yield input._replace(key=key)
            elif options.key is None and len(tensors) > 1:
                note(Loss(f"tensors of type {kind} are left out, because NumPy has none"))
            else:
                raise FormatError(
                    f"tensor {key!r} is {kind}, a type that NumPy does not have",
                    hint="convert it with PyTorch first",
                )

    def create(self, output: Output, spec: ArraySpec, options: WriteOptions, note: Note) -> Sink:
        raise FormatError("SAFETENSORS is read, but not written")


FORMATS: dict[str, Format] = {"safetensors": _Safetensors()}
