"""Filling a cache folder with the kernels of typical jobs, on all cores."""

import contextlib
import itertools
import multiprocessing
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

from tensortool.backends.cpu.compile import cache, target
from tensortool.backends.cpu.compile.service import Compiler
from tensortool.backends.cpu.compile.specialisation import Specialisation
from tensortool.batch.precompile.jobs import rehearse
from tensortool.core import system
from tensortool.core.resources import Resources
from tensortool.core.threads import for_each, thread_count
from tensortool.errors import FileError
from tensortool.formats.io import interrupts


class Filled(NamedTuple):
    compiled: int
    present: int


def precompile(root: str, levels: Sequence[str], is_common: bool, resources: Resources) -> Filled:
    """Compile what `root` lacks. With `is_common`, only for everyday resizes."""
    try:
        for level in levels:
            cache.make_folder(root, level)
        threads = thread_count(resources.threads)
        wanted = dict(zip(levels, _rehearse(levels, is_common, threads), strict=True))
        missing = {
            level: [each for each in kernels if not cache.read_from(root, level, each.name)]
            for level, kernels in wanted.items()
        }
        total, done, lock = sum(map(len, missing.values())), itertools.count(1), threading.Lock()
        resources.progress(0, total)

        def advance() -> None:
            with lock:
                resources.progress(next(done), total)

        for level, kernels in missing.items():
            _compile(root, level, kernels, threads, advance)
    except OSError as error:
        raise FileError(f"cannot write kernels to {root}: {error.strerror}") from error
    return Filled(total, sum(map(len, wanted.values())) - total)


def _rehearse(levels: Sequence[str], is_common: bool, threads: int) -> list[list[Specialisation]]:
    context = multiprocessing.get_context("spawn")
    count = min(threads, len(levels))
    with contextlib.ExitStack() as running:
        with system.spawning():
            pool = ProcessPoolExecutor(count, context, _end_with_parent, max_tasks_per_child=1)
            found = running.enter_context(pool).map(rehearse, levels, itertools.repeat(is_common))
        return list(found)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        interrupts.exit_after(parent.join)


def _compile(
    root: str, level: str, kernels: list[Specialisation], threads: int, advance: Callable[[], None]
) -> None:
    idle: queue.SimpleQueue[Compiler] = queue.SimpleQueue()

    def store(kernel: Specialisation) -> None:
        compiler = idle.get()
        code = cache.read(level, kernel.name) or compiler.build(kernel)
        idle.put(compiler)
        cache.write(root, level, kernel.name, code)
        advance()

    with contextlib.ExitStack() as compilers:
        for _ in range(threads):
            idle.put(compilers.enter_context(contextlib.closing(Compiler(target.LEVELS[level]))))
        for_each(store, kernels, threads)
