"""Running a program's job on this thread and on helpers, which wait in `kernels.team`.

As in `core.threads`, the caller always works too, so calls may come from any thread.
"""

import array
import ctypes
import threading

from tensortool.backends.cpu.compile import loader
from tensortool.backends.cpu.records import COUNTER_SPACING, Helper
from tensortool.system import native

# The record of each helper that no caller is using.
_idle: list[int] = []
# A child inherits this list but none of the threads.
native.at_fork(after_in_child=_idle.clear)


def run(job: tuple[int, ...], workers: int) -> None:
    """Run the `Job` that has these fields before `workers`."""
    if workers == 1:
        record = array.array("q", (*job, 1, 0))
        loader.function(2, "tiles.runner")(record.buffer_info()[0], 0)
        return
    helpers: list[int] = []
    try:
        while len(helpers) < workers - 1 and (helper := _idle_helper()):
            helpers.append(helper)
        record = array.array("q", (*job, 1 + len(helpers), *helpers))
        record.frombytes(bytes(COUNTER_SPACING * workers))
        loader.function(1, "team.leader")(record.buffer_info()[0])
    finally:
        _idle.extend(helpers)


def _idle_helper() -> int | None:
    try:
        return _idle.pop()
    except IndexError:
        return _start_helper()


def _start_helper() -> int | None:
    # The interpreter's locks work without the GIL, and alike on every system.
    api = ctypes.pythonapi
    allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", api))
    acquire, release = api["PyThread_acquire_lock"], api["PyThread_release_lock"]
    locks = allocate(), allocate()
    for lock in locks:
        acquire(ctypes.c_void_p(lock), 0)
    functions = (ctypes.cast(each, ctypes.c_void_p).value or 0 for each in (acquire, release))
    record = array.array("q", Helper(0, 0, *locks, *functions))
    serve = loader.function(1, "team.server")
    try:
        threading.Thread(target=lambda: serve(record.buffer_info()[0]), daemon=True).start()
    except RuntimeError:
        # No thread can start once the interpreter is exiting; the caller then does it all.
        return None
    return record.buffer_info()[0]
