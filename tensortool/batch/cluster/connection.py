"""A connection to a running Dask cluster whose workers share this machine's files."""

import asyncio
import contextlib
import functools
import logging
import os
import pkgutil
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import tensortool
from tensortool.batch.groups import LostWorkersError, Result, Task, Workers
from tensortool.errors import FileError, OptionError, TensorToolError
from tensortool.formats.io.output import Output

PATIENCE_SECONDS = 4
# Enough that a thread has its next task by the time that a result has been answered.
_TASKS_PER_THREAD = 3
_RECOUNT_SECONDS = 5
# A group this long dwarfs Dask's cost for a task, and an interrupted job still ends soon.
_GROUP_SECONDS = 0.5
# The one scheduler takes up to half of this for a task, so many threads need longer groups.
_GROUP_SECONDS_PER_THREAD = 0.006


@contextlib.contextmanager
def connect(address: str, readable: Iterable[str], writable: Iterable[str]) -> Iterator["Cluster"]:
    """Connect, and make sure that the workers can read these files and write in these folders."""
    with _without_logs(), _open_client(address) as client:
        cluster = Cluster(client)
        cluster.check_installation()
        for path in readable:
            cluster.check_access(path, os.R_OK, f"read {path!r}")
        for folder in writable:
            # Only a file made just now tells a shared folder from another of the same name.
            with Output(os.path.join(folder, f"probe-{client.id}")) as probe:
                cluster.check_access(probe.share(), os.W_OK, f"write in {folder!r}")
        yield cluster


@contextlib.contextmanager
def _without_logs() -> Iterator[None]:
    """What goes wrong is reported once, as an error, and not also as Dask's tracebacks."""
    logging.disable()
    try:
        yield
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
    """A client would wait for ever on a port that accepts and then says nothing."""
    from distributed import Security
    from distributed.comm import core

    connection = await core.connect(address, **Security().get_connection_args("client"))
    await connection.close()


class Cluster(Workers):
    def __init__(self, client: Any) -> None:
        self._client = client

    def count_threads(self) -> int:
        with _connection_errors():
            return sum(self._client.nthreads().values())

    def check_installation(self) -> None:
        """Send only the standard library's functions, which any Python can unpickle."""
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

    def check_access(self, path: str, mode: int, action: str) -> None:
        for worker, has_access in self._ask_workers(os.access, path, mode).items():
            if has_access is not True:
                raise FileError(
                    f"{worker} cannot {action}",
                    hint="every worker must see the same files, under the same paths",
                )

    def run(
        self, function: Callable[[Task], Result], tasks: Iterable[Task], most_at_once: int = 0
    ) -> Iterator[tuple[Task, Result | LostWorkersError]]:
        """Give each task with its result as it finishes. A task may run more than once.

        Tasks are taken only as workers need them, so the scheduler never holds more than a few.
        """
        from distributed import as_completed

        supply = iter(tasks)
        pending: dict[Any, Task] = {}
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
