"""One array on its way through a job: all that an operation needs to plan and write it."""

import contextlib
import functools
import itertools
import math
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tensortool.batch.job import Files, Job, Progress
from tensortool.core.boxes import Shape
from tensortool.core.resources import Note
from tensortool.errors import FileError
from tensortool.formats.io.output import Output
from tensortool.formats.metadata import Metadata
from tensortool.formats.reading import open_input
from tensortool.formats.registry import NPY, output_format
from tensortool.formats.source import Source
from tensortool.jobs.bands.run import memory_needed
from tensortool.jobs.bands.settings import Conversion, Settings
from tensortool.jobs.bands.sinks import Destination
from tensortool.ops.axis_options import Operator
from tensortool.ops.pointwise import alpha_axis
from tensortool.ops.size_from import Reference
from tensortool.plan.passes import Plan
from tensortool.plan.unpool import UnpoolPlan

if TYPE_CHECKING:
    from tensortool.ops.adaptive_max_pool import Pool
    from tensortool.ops.interpolate import Resize


class Host(NamedTuple):
    """What the process that runs a job lends to each of its files."""

    # Gives the device for work of this many bytes.
    device: Callable[[int], str]
    note: Note = lambda text: None
    progress: Progress | None = None
    # Waits until this many more bytes may be in memory.
    reserve: Callable[[int], contextlib.AbstractContextManager[object]] = contextlib.nullcontext
    cluster: Any = None


class OpenFiles(contextlib.ExitStack):
    """The files of one input. Each is opened when first needed, and once for a whole stream."""

    def __init__(self, job: Job, paths: Files, note: Note) -> None:
        super().__init__()
        self.paths = paths
        self.reference = Reference.read(paths.size_from, job.read) if paths.size_from else None
        self._job = job
        self._note = note
        self._inputs: dict[str, Iterator[Source]] = {}
        self._outputs: dict[str, Output] = {}

    def sources(self, path: str) -> Iterator[Source]:
        if path not in self._inputs:
            self._inputs[path] = self.enter_context(open_input(path, self._job.read, self._note))
        return self._inputs[path]

    def put_back(self, path: str, source: Source) -> None:
        self._inputs[path] = itertools.chain([source], self._inputs[path])

    def output(self, path: str) -> Output:
        if path not in self._outputs:
            if self._job.mirrors:
                make_folder(os.path.dirname(path))
            self._outputs[path] = self.enter_context(Output(path, path == self.paths.peaks))
        return self._outputs[path]

    def check_room_for_another(self) -> None:
        for output in self._outputs.values():
            if output.is_staged:
                raise FileError(
                    f"it holds several arrays, and their results cannot all go to {output.path}",
                    hint="write them to standard output, which may be redirected to a file",
                )

    def commit(self) -> None:
        """Put the outputs in place, the values last: a job that is resumed goes by them."""
        paths, outputs = self.paths, self._outputs
        if paths.peaks:
            outputs[paths.peaks].commit()
        outputs[paths.output].commit(outputs[paths.indices_out] if paths.indices_out else None)


class Task:
    def __init__(self, job: Job, host: Host, files: OpenFiles, source: Source) -> None:
        self.source = source
        self.files = files
        self.note = host.note
        self.axis_options = job.axes
        # Of the input at first; an operation that renames axes sets those of the result.
        self.names = job.axes.names(source.shape, source.metadata)
        self.written_dtype = source.dtype if job.dtype is None else np.dtype(job.dtype)
        self._job = job
        self._host = host
        fallback = source.metadata.format if job.mirrors else None
        self._format = output_format(files.paths.output, job.write.format, fallback)
        if not self._format.is_image:
            used = () if self._format is NPY else ("compression",)
            job.write.note_idle_settings(self._format.name, used, self.note)

    def choose_axes(self, operator: Operator) -> tuple[int, ...]:
        shape = self.source.shape
        axes, self.names = self.axis_options.choose(operator, shape, self.names, self.note)
        self.axis_options.note_blended_channels(self.source.metadata, axes, self.note)
        return axes

    def plan(self, operator: "Resize | Pool", axes: tuple[int, ...]) -> Plan:
        return _plan(operator, self.source.shape, self._work_dtype, axes)

    @property
    def _work_dtype(self) -> np.dtype[Any]:
        if self.source.dtype.kind not in "biuf":
            return self.source.dtype
        dtype = np.promote_types(self.source.dtype, self.written_dtype)
        return dtype if self._alpha_axis is None else np.promote_types(dtype, np.float32)

    @property
    def conversion(self) -> Conversion:
        # A range that is to be normalised must reach the writer before it is rounded.
        if self._job.write.changes_values and self._job.dtype:
            return Conversion(None, self._alpha_axis)
        return Conversion(self.written_dtype, self._alpha_axis)

    def destination(self, path: str) -> Destination:
        return Destination(
            self.files.output(path),
            self.metadata,
            self._job.write._replace(format=self._format.name),
            self.note,
        )

    @contextlib.contextmanager
    def running(self, plan: Plan | UnpoolPlan) -> Iterator[Settings]:
        """Wait for the memory that `plan` needs, and give the settings to run it with."""
        job, host = self._job, self._host
        streams = self._format is NPY and not job.write.changes_values
        size = self.source.nbytes + math.prod(plan.out_shape) * self.written_dtype.itemsize
        settings = Settings(
            host.device(size), job.threads, job.read.max_memory, host.progress, host.cluster
        )
        with host.reserve(memory_needed(plan, self.source, streams, settings)):
            yield settings

    @property
    def metadata(self) -> Metadata:
        names = None if self.names is None else tuple(name or "" for name in self.names)
        return self.source.metadata._replace(axes=names)

    @property
    def _alpha_axis(self) -> int | None:
        if not self._job.premultiply_alpha:
            return None
        return alpha_axis(self.source.shape, self.metadata)


@functools.lru_cache(maxsize=256)
def _plan(
    operator: "Resize | Pool", shape: Shape, dtype: np.dtype[Any], axes: tuple[int, ...]
) -> Plan:
    """The files of a directory, and the arrays of a stream, mostly share a few shapes."""
    return operator.plan(shape, dtype, axes)


def make_folder(path: str) -> None:
    try:
        if not os.path.isdir(path or os.curdir):
            os.makedirs(path, exist_ok=True)
    except OSError as error:
        raise FileError(f"cannot make the directory {path}: {error.strerror}") from error
