"""Running a job on a Dask cluster, by file or by band."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence

from tensortool.batch.claiming import is_same_file
from tensortool.batch.cluster import connection as cluster
from tensortool.batch.job import Files, Job, Outcome
from tensortool.batch.transform import run_file
from tensortool.errors import FileError, TensorToolError
from tensortool.formats.options import STANDARD_STREAM
from tensortool.jobs.task import Host


@contextlib.contextmanager
def connected(address: str, files: Sequence[Files]) -> Iterator[cluster.Cluster]:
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
    with cluster.connect(address, list(map(os.path.abspath, readable)), writable) as connection:
        yield connection


def run_remotely(
    connection: cluster.Cluster,
    host: Host,
    job: Job,
    files: Iterable[Files],
    done: Callable[[Outcome], None],
) -> None:
    if not job.mirrors:
        # This machine's GPU says nothing about the workers'.
        device = "cpu" if job.device == "auto" else job.device
        for paths in files:
            done(run_file(job, paths, host._replace(cluster=connection, device=lambda _: device)))
        return
    work = functools.partial(_run_from, os.getcwd(), job._replace(threads=1))
    for paths, result in connection.map(work, files):
        if isinstance(result, TensorToolError):
            result = Outcome(paths, type(result)(f"{paths.input}: {result.message}", result.hint))
        done(result._replace(files=paths))


def _run_from(folder: str, job: Job, paths: Files) -> Outcome:
    return run_file(job, Files._make(path and os.path.join(folder, path) for path in paths))


def _existing_folder(path: str) -> str:
    folder = os.path.dirname(os.path.abspath(path))
    return folder if os.path.isdir(folder) else _existing_folder(folder)
