"""Running a job on a Dask cluster whose workers share this machine's files."""

import asyncio
import contextlib
import functools
import itertools
import logging
import math
import os
import pkgutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import tensortool
from tensortool.batch.claims import is_same_file
from tensortool.batch.job import Files, Job, Outcome, OutputKind
from tensortool.batch.processes import Item, LostWorkersError, Result, Workers, for_worker
from tensortool.batch.task import advance
from tensortool.batch.threads import new_task
from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape
from tensortool.core.pipeline import Input, Pipeline, Sink, Step
from tensortool.core.resources import Resources
from tensortool.errors import FileError, OptionError, TensorToolError
from tensortool.execute.bands.cascade import Cascade, Level
from tensortool.execute.bands.segments import independent_block, write_bands
from tensortool.execute.pipelines import LOCAL, Execution, Executor
from tensortool.system.output import Output
from tensortool.system.streams import STANDARD_STREAM, absolute, may_exist

PATIENCE_SECONDS = 4
# Enough that a thread has its next task by the time that a result has been answered.
_TASKS_PER_THREAD = 3
_RECOUNT_SECONDS = 5
# A group this long dwarfs Dask's cost for a task, and an interrupted job still ends soon.
_GROUP_SECONDS = 0.5
# The one scheduler takes up to half of this for a task, so many threads need longer groups.
_GROUP_SECONDS_PER_THREAD = 0.006
# A task this large dwarfs Dask's cost for it, and is soon redone if its worker is lost.
_MOST_BANDS_PER_TASK = 16
_PARTS_PER_THREAD = 4


@contextlib.contextmanager
def connected(address: str, files: Sequence[Files], resources: Resources) -> Iterator["Cluster"]:
    """Connect, and make sure that the workers see the files of the first input that exists."""
    for paths in files:
        if is_same_file(paths.output, paths.input):
            raise FileError(
                f"a cluster cannot replace the input {paths.input}, as it may run a file twice",
                hint="write to another directory",
            )
    logging.disable()  # Dask's logs would repeat each of our errors as a traceback
    try:
        with _open_client(address) as client:
            cluster = Cluster(client, resources)
            cluster.check_installation()
            if first := next((paths for paths in files if may_exist(paths.input)), None):
                cluster.check_files(first)
            yield cluster
    finally:
        logging.disable(logging.NOTSET)


def _open_client(address: str) -> Any:
    try:
        from distributed import Client
        from distributed.comm.addressing import get_address_host_port
    except ImportError as error:
        raise OptionError(
            f"--scheduler needs Dask ({error})",
            hint="run pip install '.[dask]' in tensortool's source folder",
        ) from error
    try:
        get_address_host_port(address)
    except (ValueError, NotImplementedError) as error:
        raise OptionError(
            f"{address!r} is not a scheduler's address: {error}", hint="write tcp://HOST:8786"
        ) from error
    try:
        asyncio.run(asyncio.wait_for(_greet(address), PATIENCE_SECONDS))
        return Client(address, timeout=PATIENCE_SECONDS, set_as_default=False)
    except Exception as error:  # Another kind of server can make Dask raise anything.
        raise FileError(
            f"no Dask scheduler answered at {address!r} within {PATIENCE_SECONDS} seconds",
            hint="start one with `dask scheduler`, and give the address that it prints",
        ) from error


async def _greet(address: str) -> None:
    """Check that a scheduler answers. A client would wait for ever on a port that is silent."""
    from distributed import Security
    from distributed.comm import core

    connection = await core.connect(address, **Security().get_connection_args("client"))
    await connection.close()


class Cluster(Workers, Executor):
    """Shares out many inputs file by file, and a lone one band by band."""

    def __init__(self, client: Any, resources: Resources) -> None:
        self._client, self._resources = client, resources

    def map(self, job: Job, files: Sequence[Files]) -> Iterator[Outcome]:
        if job.kind is OutputKind.FILE:
            return (_run_file(job, paths, self._resources, self) for paths in files)
        return super().map(job, files)

    def file_runner(self, job: Job) -> Callable[[Iterator[Files]], Iterable[Outcome]]:
        return functools.partial(_run_from, os.getcwd(), job, _on_one_thread(self._resources))

    def start(self, pipeline: Pipeline, sinks: Sequence[Sink], resources: Resources) -> Execution:
        return _SharedExecution(self, pipeline, sinks, resources)

    def count_threads(self) -> int:
        with _connection_errors():
            return sum(self._client.nthreads().values())

    def check_installation(self) -> None:
        """Refuse a cluster that lacks this version. The question needs no tensortool there."""
        try:
            self._client.wait_for_workers(1, timeout=PATIENCE_SECONDS)
        except TimeoutError as error:
            raise FileError(
                "the scheduler has no workers", hint="start some with `dask worker ADDRESS`"
            ) from error
        question = pkgutil.resolve_name, "tensortool:__version__"
        answers = self._ask_workers(*question)
        try:
            answers["the scheduler"] = self._client.run_on_scheduler(*question)
        except ImportError as error:
            answers["the scheduler"] = error
        for process, version in answers.items():
            if version != tensortool.__version__:
                has = f"tensortool {version}" if isinstance(version, str) else "no tensortool"
                raise FileError(
                    f"{process} has {has}",
                    hint=f"install tensortool {tensortool.__version__} on the whole cluster",
                )

    def check_files(self, files: Files) -> None:
        """Refuse a cluster that cannot read an input's files, or write beside its outputs."""
        for path in map(os.path.abspath, filter(os.path.exists, files.read)):
            self._check_access(path, os.R_OK, f"read {path!r}")
        for folder in (_existing_folder(path) for path in files.written if path != STANDARD_STREAM):
            # Only a file made just now tells a shared folder from another of the same name.
            with Output(os.path.join(folder, f"probe-{self._client.id}")) as probe:
                self._check_access(probe.share(), os.W_OK, f"write in {folder!r}")

    def _check_access(self, path: str, mode: int, action: str) -> None:
        for worker, has_access in self._ask_workers(os.access, path, mode).items():
            if has_access is not True:
                raise FileError(
                    f"{worker} cannot {action}",
                    hint="every worker must see the same files, under the same paths",
                )

    def run(
        self, function: Callable[[Item], Result], items: Iterable[Item], most_at_once: int = 0
    ) -> Iterator[tuple[Item, Result | LostWorkersError]]:
        """Give each task with its result as it finishes. A task may run more than once.

        Tasks are taken only as workers need them, so the scheduler never holds more than a few.
        """
        from distributed import as_completed

        supply = iter(items)
        pending: dict[Any, Item] = {}
        finished = as_completed(loop=self._client.loop)
        recount_at = 0.0
        while True:
            if time.monotonic() > recount_at:
                most = most_at_once or _TASKS_PER_THREAD * max(self.count_threads(), 1)
                recount_at = time.monotonic() + _RECOUNT_SECONDS
            with _connection_errors():
                for _, task in zip(range(most - len(pending)), supply, strict=False):
                    # Dask would search a bare argument for keys, and rebuild its tuples.
                    future = self._client.submit(functools.partial(function, task), pure=False)
                    pending[future] = task
                    finished.add(future)
            if not pending:
                return
            for future in finished.next_batch():
                yield pending.pop(future), _result(future)

    def group_seconds(self) -> float:
        return max(_GROUP_SECONDS, _GROUP_SECONDS_PER_THREAD * self.count_threads())

    def _ask_workers(self, function: Callable[..., object], *arguments: object) -> dict[str, Any]:
        with _connection_errors():
            answers = self._client.run(function, *arguments, on_error="return")
        return {f"the worker at {address}": answer for address, answer in answers.items()}


def _result(future: Any) -> Any:
    from distributed import KilledWorker

    try:
        with _connection_errors():
            return future.result()
    except KilledWorker:
        return LostWorkersError(
            "every worker that tried it died", hint="see their logs; they may need more memory"
        )


@contextlib.contextmanager
def _connection_errors() -> Iterator[None]:
    from concurrent.futures import CancelledError

    from distributed.client import ClosedClientError

    try:
        yield
    except TensorToolError:
        raise
    except ImportError as error:
        raise FileError(f"a worker that has joined cannot run the job: {error}") from error
    except (OSError, CancelledError, ClosedClientError) as error:
        raise FileError("the connection to the scheduler was lost") from error


class _Assignment(NamedTuple):
    """A pipeline and its sinks as a worker gets them: with ways to open the files itself."""

    inputs: list[tuple[Callable[[], AbstractContextManager[Input]], tuple[Step, ...]]]
    steps: tuple[Step, ...]
    sinks: list[Callable[[], AbstractContextManager[Sink]]]
    resources: Resources


class _SharedExecution(Execution):
    """Gives the bands to the workers, if they can open the input and the outputs themselves."""

    def __init__(
        self, cluster: Cluster, pipeline: Pipeline, sinks: Sequence[Sink], resources: Resources
    ) -> None:
        super().__init__(pipeline, sinks, resources)
        self._cluster = cluster

    def write_bands(self) -> None:
        pipeline, sinks, resources = self.pipeline, self.sinks, self.resources
        levels = sinks[0].levels if isinstance(sinks[0], Cascade) else ()
        if levels and _assign(pipeline, [levels[0].sink], resources):
            return self._write_levels(levels)
        if (assignment := _assign(pipeline, sinks, resources)) is None:
            resources.note(
                "only a job from files that are read in bands to .npy files or Zarr stores "
                "is shared out, so this one runs here"
            )
            return super().write_bands()
        spec, done = pipeline.specs[0], 0
        block = _task_block(self._cluster, pipeline, sinks, resources)
        parts = boxes.cover(boxes.whole(spec.shape), block)
        for box, result in self._cluster.run_on_device(
            functools.partial(_run_task, assignment), parts
        ):
            if isinstance(result, LostWorkersError):
                raise result
            done += boxes.size(box)
            resources.progress(done, spec.size)

    def _write_levels(self, levels: Sequence[Level]) -> None:
        """Make each level from the stored one before, since workers pass no boxes to each other."""
        self._cluster.start(self.pipeline, [levels[0].sink], self.resources).run()
        for stored, level in itertools.pairwise(levels):
            assert stored.reopen is not None
            with stored.reopen() as input:
                pipeline = Pipeline((input,), level.steps)
                self._cluster.start(pipeline, [level.sink], self.resources).run()


def _assign(pipeline: Pipeline, sinks: Sequence[Sink], resources: Resources) -> _Assignment | None:
    """Return what a worker needs, or None if it could not open every input and sink itself."""
    inputs = [(input.reopen, input.steps) for input in pipeline.inputs if input.reopen]
    if len(inputs) < len(pipeline.inputs):
        return None
    shared = [share for sink in sinks if (share := sink.share())]
    if len(shared) < len(sinks):
        return None
    return _Assignment(inputs, pipeline.steps, shared, _on_one_thread(resources))


def _task_block(
    cluster: Cluster, pipeline: Pipeline, sinks: Sequence[Sink], resources: Resources
) -> Shape:
    bands, spec = pipeline.nbytes // resources.band_bytes, pipeline.specs[0]
    tasks = min(_PARTS_PER_THREAD * cluster.count_threads(), bands)
    size = spec.size // max(tasks, bands // _MOST_BANDS_PER_TASK, 1)
    unit = independent_block(pipeline, sinks, resources)
    return boxes.largest_block(spec.shape, lambda block: math.prod(block) <= size, unit)


def _run_task(assignment: _Assignment, box: Box) -> None:
    with contextlib.ExitStack() as files:
        inputs = tuple(
            files.enter_context(reopen())._replace(steps=steps)
            for reopen, steps in assignment.inputs
        )
        sinks = [files.enter_context(share()) for share in assignment.sinks]
        write_bands(Pipeline(inputs, assignment.steps), sinks, assignment.resources, box)


def _on_one_thread(resources: Resources) -> Resources:
    """Return the resources of one Dask task, of which each thread of a worker runs its own."""
    return for_worker(resources)._replace(threads=1)


def _run_from(
    folder: str, job: Job, resources: Resources, group: Iterable[Files]
) -> Iterator[Outcome]:
    """Run files on a worker, whose own folder is not the one that their paths start from."""
    for files in group:
        paths = (absolute(each, folder) if isinstance(each, str) else each for each in files)
        yield _run_file(job, Files._make(paths), resources, LOCAL)


def _run_file(job: Job, files: Files, resources: Resources, executor: Executor) -> Outcome:
    task = new_task(job, files, resources, executor)
    try:
        advance([task])
    finally:
        outcome = task.close()
    return outcome


def _existing_folder(path: str) -> str:
    folder = os.path.dirname(os.path.abspath(path))
    return folder if os.path.isdir(folder) else _existing_folder(folder)
