"""Filling a cache folder with the kernels of typical jobs, on all cores."""

import contextlib
import functools
import itertools
import multiprocessing
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from tensortool.api.functions import adaptive_max_pool, interpolate, max_unpool
from tensortool.api.prepare import prepare
from tensortool.api.resize import resize
from tensortool.backends import cpu
from tensortool.backends.cpu import program
from tensortool.backends.cpu.compile import cache, target
from tensortool.backends.cpu.compile.service import Compiler
from tensortool.backends.cpu.compile.target import Specialisation
from tensortool.core.boxes import Shape
from tensortool.core.resources import Resources
from tensortool.core.spec import DType
from tensortool.errors import DTypeError, FileError, OptionError, ShapeError
from tensortool.ops.resize import Resize
from tensortool.plan.conventions import CONVENTION_NAMES
from tensortool.system import interrupts, native
from tensortool.system.threads import for_each, thread_count

_Call = Callable[..., object]

# Each is a shape, and the axes to transform.
_PICTURES = (((240, 320, 3), (0, 1)), ((480, 640, 3), (0, 1)), ((40, 40, 3), (0, 1)))
_PLANES = (((1, 3, 224, 224), (2, 3)), ((480, 640), (0, 1)), ((14, 14), (0, 1)))
_OTHERS = (
    ((480, 640, 4), (0, 1)),
    ((2, 16, 30, 40), (2, 3)),
    ((24, 60, 80), (0, 1, 2)),
    ((80, 1000), (1,)),
    ((20_000,), (0,)),
    ((4, 4), (0, 1)),
)
_FACTORS = (3, 2, 1.3, 0.7, 0.5, 1 / 3, 0.25, 0.1)
_COMMON_FILTERS = (("nearest", False), ("linear", False), ("linear", True), ("cubic", False))
_FILTERS = (
    *_COMMON_FILTERS,
    ("cubic", True),
    ("area", False),
    ("average", False),
    ("lanczos", True),
)
_COVERING_FILTERS = (("linear", False), ("area", False), ("average", False))
_COMMON_TYPES = ("uint8", "float32")
_TYPES = (*_COMMON_TYPES, "uint16", "int16", "float16", "float64")


def trace(level: str, is_common: bool) -> list[Specialisation]:
    """Return the kernels of the jobs at any level. The process is of no other use afterwards."""
    kernels = cache.trace(target.LEVELS[level])
    # As a job first runs on one thread, and as it does on two once it is tuned.
    for threads, tuning_bytes in (1, program.TUNING_BYTES), (2, 0):
        program.TUNING_BYTES = tuning_bytes
        for job in _common_jobs() if is_common else _all_jobs():
            # Not every convention has every mode and type, and a trace's values are garbage.
            with (
                contextlib.suppress(OptionError, DTypeError, ShapeError, IndexError),
                np.errstate(all="ignore"),
            ):
                job(device="cpu", threads=threads)
    return sorted(kernels, key=lambda kernel: kernel.name)


def _common_jobs() -> Iterator[_Call]:
    for dtype, layouts in zip(_COMMON_TYPES, (_PICTURES, _PLANES), strict=True):
        for shape, axes in layouts:
            yield from _resizes(shape, axes, dtype, _COMMON_FILTERS)
    yield from _pictures(channels=3, labels=False)


def _all_jobs() -> Iterator[_Call]:
    for channels, labels in itertools.product((3, 4), (False, True)):
        yield from _pictures(channels, labels)
    for (shape, axes), dtype in itertools.product((*_PICTURES, *_PLANES, *_OTHERS), _TYPES):
        yield from _resizes(shape, axes, dtype, _FILTERS)
        yield from _pools(shape, axes, dtype)
    for shape, axes in (_PICTURES[0], _PLANES[0], _OTHERS[0]):
        for dtype, convention in itertools.product(_COMMON_TYPES, CONVENTION_NAMES):
            yield from _resizes(shape, axes, dtype, _FILTERS, convention=convention)
        for dtype, result in itertools.permutations(_COMMON_TYPES):
            yield from _resizes(shape, axes, dtype, _FILTERS, dtype=result)
        for dtype in ("int32", "int64"):
            yield from _resizes(shape, axes, dtype, _FILTERS[:1])
    for shape, axes in (_PICTURES[0], _PLANES[0], _OTHERS[0], *_OTHERS[4:]):
        for dtype in ("uint8", "int16", "float32", "float64"):
            yield from _resizes(shape, axes, dtype, _COVERING_FILTERS, nodata=1)
    for dtype, mode, factor in itertools.product(
        ("int16", "float32"), ("linear", "cubic"), _FACTORS
    ):
        yield functools.partial(_resize_scan, *_OTHERS[2], np.dtype(dtype), mode, factor)
    for (shape, axes), dtype in itertools.product((_PLANES[1], _OTHERS[2]), ("uint8", "uint16")):
        yield from _resizes(shape, axes, dtype, _COVERING_FILTERS, labels=True)


def _resizes(
    shape: Shape, axes: Shape, stored: str, filters: tuple[tuple[str, bool], ...], **options: Any
) -> Iterator[_Call]:
    job = functools.partial(interpolate, np.zeros(shape, stored), axes=axes, **options)
    for (mode, antialias), factor in itertools.product(filters, _FACTORS):
        size = [max(int(shape[axis] * factor), 1) for axis in axes]
        yield functools.partial(job, size, mode=mode, antialias=antialias)


def _pictures(channels: int, labels: bool) -> Iterator[_Call]:
    """Yield what `resize` does to a photograph, a picture with alpha or a mask in colours."""
    for ((height, width, _), _), factor in itertools.product(_PICTURES, _FACTORS):
        # One that is opaque, or all of one colour, would be spared some of the work.
        pixels = np.arange(height * width * channels, dtype=np.uint8).reshape(height, width, -1)
        yield functools.partial(resize, pixels, scale_factor=factor, labels=labels)
    yield functools.partial(prepare, pixels)


def _resize_scan(
    shape: Shape, axes: Shape, dtype: DType, mode: str, factor: float, threads: int, **_: str
) -> None:
    """NIfTI's first axis is its innermost, so its passes come in the opposite order."""
    plan = Resize.of(scale_factor=factor, mode=mode).plan(shape[::-1], dtype, axes)
    cpu.apply(plan.transposed([*reversed(axes)]), np.zeros(shape, dtype), threads)


def _pools(shape: Shape, axes: Shape, dtype: str) -> Iterator[_Call]:
    values = np.zeros(shape, dtype)
    for length, with_indices in itertools.product((1, 7, 64), (False, True)):
        size = (length,) * len(axes)
        if dtype not in ("float16", "float64") or not with_indices:
            yield functools.partial(adaptive_max_pool, values, size, with_indices, axes=axes)
    yield functools.partial(max_unpool, np.zeros(2, dtype), np.arange(2), output_size=4)


class Filled(NamedTuple):
    compiled: int
    present: int


def precompile(root: str, levels: Sequence[str], is_common: bool, resources: Resources) -> Filled:
    """Compile what `root` lacks. With `is_common`, only for everyday resizes."""
    try:
        for level in levels:
            cache.make_folder(root, level)
        threads = thread_count(resources.threads)
        wanted = dict(zip(levels, _trace(levels, is_common, threads), strict=True))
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


def _trace(levels: Sequence[str], is_common: bool, threads: int) -> list[list[Specialisation]]:
    context = multiprocessing.get_context("spawn")
    count = min(threads, len(levels))
    with contextlib.ExitStack() as running:
        with native.spawning():
            pool = ProcessPoolExecutor(count, context, _end_with_parent, max_tasks_per_child=1)
            found = running.enter_context(pool).map(trace, levels, itertools.repeat(is_common))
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
