"""Running a job on a Dask cluster, by file or by band."""

import contextlib
import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence

from tensortool.backends.devices import choose_device
from tensortool.batch.claiming import is_same_file
from tensortool.batch.cluster.bands import execute_on
from tensortool.batch.cluster.connection import Cluster, connect
from tensortool.batch.job import Batch, Done, Files, Outcome, Work
from tensortool.batch.remote import for_worker, run_on_workers
from tensortool.batch.stages import run_alone
from tensortool.core.pipeline import Pipeline, Sink
from tensortool.core.resources import Resources
from tensortool.errors import FileError
from tensortool.execute.run import execute_in_stages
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


def run_by_band(
    connection: Cluster, resources: Resources, batch: Batch, files: Iterable[Files], done: Done
) -> None:
    for paths in files:
        done(run_alone(batch.work(paths, resources, functools.partial(execute_on, connection))))


def run_by_file(
    connection: Cluster, resources: Resources, batch: Batch, files: Iterable[Files], done: Done
) -> None:
    run = functools.partial(_run_from, os.getcwd(), batch.work, for_worker(resources))
    run_on_workers(connection, run, batch, files, done)


def _run_from(
    folder: str, work: Work, resources: Resources, group: Iterable[Files]
) -> Iterator[Outcome]:
    for files in group:
        paths = (os.path.join(folder, each) if isinstance(each, str) else each for each in files)
        yield run_alone(work(Files._make(paths), resources, _execute_on_best_device))


def _execute_on_best_device(
    pipeline: Pipeline, sinks: Sequence[Sink], resources: Resources
) -> Iterator[int]:
    device = choose_device(resources, pipeline).device
    return execute_in_stages(pipeline, sinks, resources._replace(device=device))


def _existing_folder(path: str) -> str:
    folder = os.path.dirname(os.path.abspath(path))
    return folder if os.path.isdir(folder) else _existing_folder(folder)
