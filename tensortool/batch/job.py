"""What a job is, which files it touches, and how each turned out. All of it can be pickled."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple, Protocol

from tensortool.errors import TensorToolError
from tensortool.formats.options import ReadOptions, WriteOptions

if TYPE_CHECKING:
    from tensortool.jobs.task import Task
    from tensortool.ops.axis_options import AxisOptions

# Told the work done and the work in all.
Progress = Callable[[int, int], None]


class Operation(Protocol):
    """An operator with its options, as a job runs it."""

    @property
    def keeps_labels(self) -> bool:
        """Whether it only copies values, so that a palette's indices stay meaningful."""

    def run(self, task: "Task") -> tuple[int, ...]:
        """Transform one array into its outputs, and return the result's shape."""


class Job(NamedTuple):
    """What to do to each input."""

    operation: Operation
    axes: "AxisOptions"
    read: ReadOptions = ReadOptions()
    write: WriteOptions = WriteOptions()
    dtype: str | None = None
    premultiply_alpha: bool = False
    device: str = "auto"
    threads: int | None = None
    # The outputs are named after the inputs, in folders that are made as needed.
    mirrors: bool = False


class Files(NamedTuple):
    """The paths that go with one input."""

    input: str
    output: str
    indices_in: str | None = None
    size_from: str | None = None
    indices_out: str | None = None
    peaks: str | None = None

    @property
    def read(self) -> list[str]:
        return [path for path in (self.input, self.indices_in, self.size_from) if path]

    @property
    def written(self) -> list[str]:
        return [path for path in (self.output, self.indices_out, self.peaks) if path]


class Change(NamedTuple):
    """An array before and after."""

    input_shape: tuple[int, ...]
    input_dtype: str
    output_shape: tuple[int, ...]
    output_dtype: str


class Outcome(NamedTuple):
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

    @property
    def status(self) -> str:
        return "failed" if self.error else "skipped" if self.skipped else "ok"


# Runs a job on files that it takes lazily, and passes on each outcome, from any thread.
Executor = Callable[[Job, Iterable[Files], Callable[[Outcome], None]], None]
