"""Walking through an array of any size, a block of values at a time."""

import contextlib
import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from tensortool.batch.failures import blaming, input_name
from tensortool.core.resources import Note
from tensortool.core.spec import Array
from tensortool.errors import FormatError, OptionError
from tensortool.formats.arrays.npy import NpySource
from tensortool.formats.options import STANDARD_STREAM, ReadOptions
from tensortool.formats.reading import open_input
from tensortool.formats.source import Source

Order = Literal["C", "F"]

# Small enough for a block and its temporaries to stay in the cache.
BLOCK_LENGTH = 1 << 16


def stored_order(source: Source) -> Order:
    return "F" if isinstance(source, NpySource) and not source.c_order else "C"


def flat_blocks(source: Source, order: Order) -> Iterator[Array]:
    """Yield the values in `order`. A .npy array that is stored so is never held whole."""
    size = math.prod(source.shape)
    if isinstance(source, NpySource) and order == stored_order(source):
        for start in range(0, size, BLOCK_LENGTH):
            block = np.empty(min(BLOCK_LENGTH, size - start), source.dtype)
            source.read_into(start, block)
            yield block
    else:
        yield from blocks_of(source.read().ravel(order))


def blocks_of(values: Array) -> Iterator[Array]:
    return (values[start : start + BLOCK_LENGTH] for start in range(0, len(values), BLOCK_LENGTH))


class Operand(NamedTuple):
    """One of a command's two inputs, which names itself in its errors."""

    name: str
    source: Source

    def blocks(self, order: Order) -> Iterator[Array]:
        with blaming(self.name):
            yield from flat_blocks(self.source, order)

    def read(self) -> Array:
        with blaming(self.name):
            return self.source.read()


@contextlib.contextmanager
def open_operand(path: str, options: ReadOptions, note: Note) -> Iterator[Operand]:
    """Open an input that must hold exactly one array."""
    name = input_name(path)
    with contextlib.ExitStack() as stack:
        with blaming(name):
            sources = stack.enter_context(open_input(path, options, note))
            source = next(sources)
        yield Operand(name, source)
        with blaming(name):
            if next(sources, None) is not None:
                raise FormatError("it holds several arrays, and this command takes one")


def check_one_pipe(*paths: str) -> None:
    if paths.count(STANDARD_STREAM) > 1:
        raise OptionError(
            "standard input can be only one of the inputs", hint="use <(command) for another"
        )
