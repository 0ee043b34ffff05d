"""What a job is, which files it touches, and how each turned out. All of it can be pickled."""

import functools
from collections.abc import Callable, Generator, Iterable
from typing import Any, NamedTuple

from tensortool.core.resources import Resources
from tensortool.core.spec import ArraySpec
from tensortool.errors import TensorToolError
from tensortool.execute.pipelines import Executor
from tensortool.formats.options import ReadOptions, WriteOptions
from tensortool.ops.axes import AxisOptions
from tensortool.ops.operator import Operator


class Job(NamedTuple):
    """What to do to each input."""

    operator: Operator
    axes: AxisOptions
    read: ReadOptions
    write: WriteOptions
    # The outputs are named after the inputs, in folders that are made as needed.
    mirrors: bool
    # Whether a decoder may shrink a picture before the resize does.
    draft: bool = False
    # Whether an output may be its own input.
    may_replace: bool = False
    # The option that named the file of `Files.size_from`, for errors.
    size_flag: str = "--size-from"
    # Whether an outcome's facts say where the input lies in its result.
    reports_placement: bool = False


class Files(NamedTuple):
    """The paths that go with one input."""

    input: str
    output: str
    indices_in: str | None = None
    size_from: str | None = None
    indices_out: str | None = None
    peaks: str | None = None
    overlay: str | None = None
    palette_from: str | None = None
    # Whether all of its outputs exist, so that --skip-existing may find it done.
    has_outputs: bool = False
    # Its place among the inputs, where their results share one output.
    row: int = 0

    @property
    def read(self) -> list[str]:
        companions = self.indices_in, self.size_from, self.overlay, self.palette_from
        return list(filter(None, (self.input, *companions)))

    @property
    def written(self) -> list[str]:
        return list(filter(None, (self.output, self.indices_out, self.peaks)))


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
    is_shaded: bool = False
    # What the work hands back instead of writing it. It should be small.
    result: Any = None
    # What else its line of the report says.
    facts: dict[str, Any] | None = None

    @property
    def status(self) -> str:
        return "failed" if self.error else "skipped" if self.skipped else "ok"


# Pauses where other inputs may have their turn, and yields the bytes that it may hold meanwhile.
# The first pause comes before any pipeline runs.
Stages = Generator[int, None, Outcome]
# Does one input, running its pipelines on that executor. A failure is returned, not raised.
Work = Callable[[Files, Resources, Executor], Stages]
# Takes each outcome, from any thread.
Done = Callable[[Outcome], None]


class Batch(NamedTuple):
    """The work for each of many inputs, and how to go through them."""

    work: Work
    # Whether outcomes must be passed on in the order of the inputs, one at a time.
    in_order: bool = False
    # Whether files that a worker holds, but has not started, are dropped after a failure.
    fail_fast: bool = False
    # How many files are to come, if that is known.
    file_count: int | None = None


# Runs a batch on files that it takes lazily.
Runner = Callable[[Batch, Iterable[Files], Done], None]
