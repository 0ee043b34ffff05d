"""What a job is, which files it touches, and how each turned out. All of it can be pickled."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from tensortool.core.axes import Axis
from tensortool.core.pipeline import Input, Sink
from tensortool.core.resources import MakeRoom
from tensortool.core.spec import ArraySpec
from tensortool.errors import TensorToolError
from tensortool.formats.format import ReadOptions, WriteOptions
from tensortool.ops.operator import AxisOptions, Operator
from tensortool.system.streams import input_name

if TYPE_CHECKING:
    from tensortool.ops.model_frame import ModelFrame


class OutputKind(Enum):
    """Where the results of a job go."""

    # One input, to one file or stream.
    FILE = "file"
    # Each input to a file that is named after it, in folders that are made as needed.
    DIRECTORY = "directory"
    # Many inputs to one output: as the rows of an array, or as a stream of arrays.
    STACK = "stack"


class Rows(NamedTuple):
    """The file of a stack, as the workers know it. Until one row is made, both are None."""

    spec: ArraySpec | None = None  # of one row
    open: Callable[[int], AbstractContextManager[Sink]] | None = None


class Reference(NamedTuple):
    """The file that an operator's size refers to, or a directory with one for each input."""

    flag: str  # the option that named it, for errors
    path: str


class Job(NamedTuple):
    """What to do to each input."""

    operator: Operator
    axes: AxisOptions
    read: ReadOptions
    write: WriteOptions
    kind: OutputKind
    # Whether a shrink may start from a stored level, and from what a JPEG decoder shrinks.
    draft: bool = False
    drafts_jpegs: bool = False
    reference: Reference | None = None
    # Of a heat map over the picture of `Files.overlay`.
    opacity: float | None = None
    # Whether an outcome's facts say where the input lies in its result.
    reports_placement: bool = False
    # Whether no more inputs are started after a failure.
    fail_fast: bool = False
    # Whether any output is one of the files that it is made from.
    replaces_inputs: bool = False
    # Whether only to find out which inputs are done already, and write nothing.
    only_checks: bool = False
    # None for a stack that is a stream. A result with no row to go to comes back in its outcome.
    rows: Rows | None = None
    # The axis of --argmax, which tells --undo how a bare prediction is laid out.
    classes: Axis | None = None
    # Gives the operator for one input, where that depends on its values, and the input to read.
    choose: Callable[[Input, AxisOptions, MakeRoom], tuple[Operator, Input]] | None = None
    makes_pyramids: bool = False


class Files(NamedTuple):
    """The paths that go with one input."""

    input: str
    output: str
    indices_in: str | None = None
    reference: str | None = None
    indices_out: str | None = None
    peaks: str | None = None
    overlay: str | None = None
    palette_from: str | None = None
    configs: tuple[str, ...] = ()
    # Whether any of its outputs exists, so that --skip-existing may find it done.
    has_outputs: bool = False
    # Its place among the inputs, where their results share one output.
    row: int = 0
    # Of an output that replaces an input, from before the input was first tried.
    version: tuple[int, ...] | None = None
    # The names of the input's sidecars, and of those beside the output that it would replace.
    sidecars: tuple[str, ...] = ()
    old_sidecars: tuple[str, ...] = ()
    # For --undo: where the picture lay in the model's input, and its row if the input is a batch.
    frame: "ModelFrame | None" = None
    input_row: int | None = None

    @property
    def label(self) -> str:
        """The input, as messages name it."""
        name = input_name(self.input)
        return name if self.input_row is None else f"row {self.input_row} of {name}"

    @property
    def read(self) -> list[str]:
        companions = self.indices_in, self.reference, self.overlay, self.palette_from
        sidecars = self.sidecars and beside(self.input, self.sidecars)
        return list(filter(None, (self.input, *companions, *self.configs, *sidecars)))

    @property
    def written(self) -> list[str]:
        return list(filter(None, (self.output, self.indices_out, self.peaks)))


def beside(path: str, names: Iterable[str]) -> tuple[str, ...]:
    """Return the paths of these names in the folder of `path`."""
    return tuple(os.path.join(os.path.dirname(path), name) for name in names)


class Change(NamedTuple):
    """The shape and type of an input and of its result, as they are reported."""

    input_shape: tuple[int, ...]
    input_dtype: str
    output_shape: tuple[int, ...]
    output_dtype: str

    @classmethod
    def of(cls, before: ArraySpec, after: ArraySpec) -> "Change":
        return cls(
            before.shape,
            before.storage.masked_dtype or _type_name(before.dtype),
            after.shape,
            after.storage.masked_dtype or _type_name(after.dtype),
        )


# NumPy takes a dozen Python calls to name a type.
_type_name = functools.cache(str)


class Outcome(NamedTuple):
    """How one input turned out."""

    files: Files
    error: TensorToolError | None = None
    skipped: bool = False
    # Of the first array; a stream may have more.
    change: Change | None = None
    arrays: int = 0
    notes: tuple[str, ...] = ()
    seconds: float = 0
    # Whether --normalize or --colormap follows the change.
    is_drawn: bool = False
    # What a task hands back instead of writing it. It should be small.
    result: Any = None
    # What else its line of the report says.
    facts: dict[str, Any] | None = None

    @property
    def status(self) -> str:
        return "failed" if self.error else "skipped" if self.skipped else "ok"


class Runner(Protocol):
    """Where the tasks of a job run: on threads, in processes or on a cluster."""

    def map(self, job: Job, files: Sequence[Files]) -> Iterator[Outcome]:
        """Give the outcome of each input that is started: as it ends or, for a stack, in order."""
