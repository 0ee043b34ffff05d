"""Keeping a fork from happening while another thread is in one of this package's imports.

The child would inherit half a module and its lock, and wait for ever on its first use of it.
"""

import _imp
import contextlib
import functools
import sys
import threading
import time
from types import FrameType

from tensortool.system import native

# An import may itself be waiting for the thread that forks.
_PATIENCE_SECONDS = 30


@functools.cache
def wait_for_imports_before_forks() -> None:
    """Call this at the package's first use, so that a program which only imports it has no hook."""
    native.at_fork(before=_hold_imports, after_in_parent=_release, after_in_child=_release)


def _release() -> None:
    # A fork that began before the hook was there never took the lock.
    with contextlib.suppress(RuntimeError):
        _imp.release_lock()


def _hold_imports() -> None:
    """Return with the interpreter's import lock, which keeps further imports from starting."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    _imp.acquire_lock()
    while _others_are_importing() and time.monotonic() < deadline:
        _imp.release_lock()
        try:
            time.sleep(0.005)
        finally:
            _imp.acquire_lock()


def _others_are_importing() -> bool:
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return any(map(_imports_for_us, frames.values()))


def _imports_for_us(frame: FrameType | None) -> bool:
    """Tell whether our code has led to an import, as `np.unique` leads to that of `numpy.ma`."""
    is_importing = False
    while frame:
        is_importing |= frame.f_code.co_filename == "<frozen importlib._bootstrap>"
        if is_importing and str(frame.f_globals.get("__name__")).partition(".")[0] == "tensortool":
            return True
        frame = frame.f_back
    return False
