"""The inputs of the commands that look at arrays."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from tensortool.core.boxes import Box
from tensortool.core.pipeline import Input, Source
from tensortool.core.resources import Note
from tensortool.core.spec import Array, ArraySpec
from tensortool.errors import FormatError, OptionError
from tensortool.formats.failures import input_name, naming_file_in_errors
from tensortool.formats.masks import without_holes
from tensortool.formats.options import STANDARD_STREAM, ReadOptions
from tensortool.formats.reading import open_input
from tensortool.ops.axis_options import AxisOptions


class Operand(NamedTuple):
    """One of a command's two inputs, which names itself in its errors."""

    name: str
    input: Input

    @property
    def spec(self) -> ArraySpec:
        """With the file's own type, also where a mask is read as holes in a wider one."""
        return without_holes(self.input.spec) or self.input.spec


@contextlib.contextmanager
def open_operand(
    path: str, options: ReadOptions, axes: AxisOptions, note: Note
) -> Iterator[Operand]:
    """Open an input that must hold exactly one array."""
    name = input_name(path)
    with contextlib.ExitStack() as stack:
        with naming_file_in_errors(name):
            inputs = stack.enter_context(open_input(path, options, note))
            input = next(inputs)
            input = input.then(*axes.reading_steps(input.spec))
        yield Operand(name, input._replace(source=_NamedInErrors(input.source, name)))
        with naming_file_in_errors(name):
            if next(inputs, None) is not None:
                raise FormatError("it holds several arrays, and this command takes one")


def check_one_pipe(*paths: str) -> None:
    if paths.count(STANDARD_STREAM) > 1:
        raise OptionError(
            "standard input can be only one of the inputs", hint="use <(command) for another"
        )


class _NamedInErrors(Source):
    def __init__(self, source: Source, name: str) -> None:
        self.spec, self.access, self.chunks = source.spec, source.access, source.chunks
        self.description, self._source, self._name = source.description, source, name

    def read(self, box: Box, out: Array | None = None) -> Array:
        with naming_file_in_errors(self._name):
            return self._source.read(box, out)
