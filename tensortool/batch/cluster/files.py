"""Running a job on a Dask cluster, by file or by band."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence

from tensortool.backends.devices import choose_device
from tensortool.batch.claiming import is_same_file
from tensortool.batch.cluster.bands import execute_on
from tensortool.batch.cluster.connection import Cluster, connect
from tensortool.batch.job import Files, Job, Outcome
from tensortool.batch.transform import transform_file
from tensortool.core.pipeline import Pipeline, Sink
from tensortool.core.resources import Resources, ignore
from tensortool.errors import FileError, TensorToolError
from tensortool.execute.run import execute
from tensortool.formats.options import STANDARD_STREAM


@contextlib.contextmanager
def connected(address: str, files: Sequence[Files]) -> Iterator[Cluster]:
    """Connect, having the workers prove that they see where the files are."""
    for paths in files:
        if is_same_file(paths.output, paths.input):
            raise FileError(
                f"a cluster cannot replace the input {paths.input}, as it may run a file twice",
                hint="write to another directory",
            )
    sample = list(itertools.islice((paths for paths in files if os.path.exists(paths.input)), 1))
    readable = [path for paths in sample for path in paths.read if os.path.exists(path)]
    writable = [
        _existing_folder(path)
        for paths in sample
        for path in paths.written
        if path != STANDARD_STREAM
    ]
    with connect(address, list(map(os.path.abspath, readable)), writable) as connection:
        yield connection


def run_remotely(
    connection: Cluster,
    resources: Resources,
    job: Job,
    files: Iterable[Files],
    done: Callable[[Outcome], None],
) -> None:
    if not job.mirrors:
        for paths in files:
            done(transform_file(job, paths, resources, functools.partial(execute_on, connection)))
        return
    # Dask runs a task on each of a worker's threads.
    remote = resources._replace(threads=1, note=ignore, progress=ignore)
    for paths, result in connection.map(
        functools.partial(_run_from, os.getcwd(), job, remote), files
    ):
        if isinstance(result, TensorToolError):
            result = Outcome(paths, type(result)(f"{paths.input}: {result.message}", result.hint))
        done(result._replace(files=paths))


def _run_from(folder: str, job: Job, resources: Resources, files: Files) -> Outcome:
    paths = (os.path.join(folder, each) if isinstance(each, str) else each for each in files)
    return transform_file(job, Files._make(paths), resources, _execute_on_best_device)


def _execute_on_best_device(
    pipeline: Pipeline, sinks: Sequence[Sink], resources: Resources
) -> None:
    device = choose_device(resources.device, pipeline.nbytes).device
    execute(pipeline, sinks, resources._replace(device=device))


def _existing_folder(path: str) -> str:
    folder = os.path.dirname(os.path.abspath(path))
    return folder if os.path.isdir(folder) else _existing_folder(folder)
