"""safetensors checkpoints, of which one tensor is read.

The library checks and explains the header. The values are then read as raw bytes, because its
NumPy interface has no bfloat16 and would hold a whole tensor at once.
"""

import math
import os
import re
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import safetensors

from tensortool.core.boxes import Shape
from tensortool.core.pipeline import Input
from tensortool.core.resources import Note
from tensortool.core.spec import Array, ArraySpec
from tensortool.errors import FormatError
from tensortool.formats.arrays.common import choose_members
from tensortool.formats.arrays.raw import RawSource
from tensortool.formats.io.stream import CHUNK, Stream, open_stream
from tensortool.formats.options import ReadOptions
from tensortool.formats.source import library_errors
from tensortool.ops.pointwise import Pointwise

# NumPy's letter for each kind of element. A bfloat16 is read as its bits.
_KINDS = {"BOOL": "b", "U": "u", "I": "i", "F": "f", "C": "c", "BF": "u"}


class _Tensor(NamedTuple):
    # As the format spells it: F32, BF16, F8_E4M3, BOOL and so on.
    dtype: str
    shape: Shape
    offset: int


class WidenBfloat16(Pointwise):
    """A bfloat16 is the upper half of a float32."""

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return spec._replace(dtype=np.dtype(np.float32))

    def apply(self, values: Array, note: Note) -> Array:
        bits = values.astype(np.uint32)
        bits <<= 16
        return bits.view(np.float32)


def open_arrays(stream: Stream, options: ReadOptions, note: Note) -> Iterator[Input]:
    if stream.path is None or stream.size is None or stream.position:
        # The library opens only files, and Windows would not open a NamedTemporaryFile again.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            with open(os.path.join(folder, "piped.safetensors"), "wb") as copy:
                while chunk := stream.read(CHUNK):
                    copy.write(chunk)
            with open_stream(copy.name) as stored:
                yield from open_arrays(stored, options, note)
        return
    tensors = _read_header(stream.path, stream.size)
    if not tensors:
        raise FormatError("it holds no tensor")
    for key in choose_members(sorted(tensors), options.key, options.every_member):
        if (input := _open(stream, tensors[key], note)) is not None:
            yield input._replace(key=key)
        elif options.key is None and len(tensors) > 1:
            note(f"tensors of type {tensors[key].dtype} are left out, because NumPy has none")
        else:
            raise FormatError(
                f"tensor {key!r} is {tensors[key].dtype}, a type that NumPy does not have",
                hint="convert it with PyTorch first",
            )


def _read_header(path: str, size: int) -> dict[str, _Tensor]:
    tensors, end = {}, size
    with (
        library_errors("the safetensors file is damaged or unsupported"),
        safetensors.safe_open(path, framework="numpy") as file,
    ):
        # The library has checked that the tensors fill the rest of the file, with no gaps.
        for key in reversed(file.offset_keys()):
            tensor = file.get_slice(key)
            dtype, shape = tensor.get_dtype(), tuple(tensor.get_shape())
            end -= math.prod(shape) * _kind_and_bits(dtype)[1] // 8
            tensors[key] = _Tensor(dtype, shape, end)
    return tensors


def _open(stream: Stream, tensor: _Tensor, note: Note) -> Input | None:
    kind, bits = _kind_and_bits(tensor.dtype)
    if kind not in _KINDS or (kind == "F" and bits < 16):
        return None
    stored = np.dtype(f"<{_KINDS[kind]}{bits // 8}")
    spec = ArraySpec(tensor.shape, stored.newbyteorder("="))
    input = Input(RawSource(stream, tensor.offset, spec, stored))
    if kind != "BF":
        return input
    note("bfloat16 is widened to float32, which holds every value exactly")
    return input.then(WidenBfloat16())


def _kind_and_bits(dtype: str) -> tuple[str, int]:
    kind, bits = re.findall(r"([A-Z]+)(\d*)", dtype)[0]
    return kind, int(bits or 8)
