"""Ending at once on Ctrl-C or SIGTERM, with nothing left behind."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator

from tensortool.system import native, output

# The name of the threads that wait to end the process. They hold no lock meanwhile.
THREAD = "tensortool-interrupts"

_cleanups: list[Callable[[], object]] = []


def exit_on_signals() -> None:
    """Have Ctrl-C and SIGTERM end the process. Call this first in a process or a forked worker.

    A thread waits for them, since a handler runs only on the main thread, which may be in a codec
    for many seconds.
    """
    _cleanups.clear()
    output.forget_inherited()
    native.on_signals(lambda number: _exit(128 + number), THREAD)


def exit_after(wait: Callable[[], object]) -> None:
    """End the process as a signal would, once `wait` has returned on a thread of its own."""

    def watch() -> None:
        with contextlib.suppress(OSError):
            wait()
        _exit(1)

    threading.Thread(target=watch, name=THREAD, daemon=True).start()


def stop_if_exiting() -> None:
    """Block while a signal ends the process, so that the failures it causes are not reported."""
    with output.renaming:
        pass


@contextlib.contextmanager
def on_interrupt(cleanup: Callable[[], object]) -> Iterator[None]:
    """Call `cleanup`, from another thread, if a signal ends the process within this block."""
    _cleanups.append(cleanup)
    try:
        yield
    finally:
        _cleanups.remove(cleanup)


def _exit(status: int) -> None:
    # Keeping this lock stops the other threads before they can take the interrupt for a failure.
    with output.renaming:
        output.remove_all()
        # A cleanup may wait for a stalled terminal or network, but the exit must not.
        cleaning = threading.Thread(target=_clean_up)
        cleaning.start()
        cleaning.join(0.5)
        os._exit(status)


def _clean_up() -> None:
    for cleanup in _cleanups[::-1]:
        with contextlib.suppress(Exception):
            cleanup()
