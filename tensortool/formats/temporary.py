"""The hidden file in which an output waits, beside its destination, until it is whole.

Its name follows from the destination's, and its writer holds a lock on it. A later run therefore
finds what a killed one left behind, can tell that nobody owns it, and removes it.
"""

import contextlib
import fcntl
import itertools
import os
import threading
import zlib

from tensortool.errors import FileError

# Held while names change, so that an interrupt sees every temporary and no half-renamed pair.
renaming = threading.RLock()
_live: set[str] = set()
_stopped = threading.Event()


def create(destination: str) -> tuple[str, int]:
    """Return the path and the locked descriptor of a new temporary."""
    folder, name = os.path.split(destination)
    stem = os.path.join(folder, f".tensortool-{zlib.crc32(os.fsencode(name)):08x}")
    for slot in itertools.count():
        path = f"{stem}-{slot}.partial"
        descriptor = _claim(path)
        if descriptor is None and _remove_if_abandoned(path):
            descriptor = _claim(path)
        if descriptor is not None:
            break
    assert descriptor is not None
    return path, descriptor


def rename(path: str, destination: str) -> None:
    with renaming:
        check_running()
        os.replace(path, destination)
        _live.discard(path)


def remove(path: str) -> None:
    with renaming:
        if path in _live:
            with contextlib.suppress(OSError):  # must not hide the failure that led here
                os.unlink(path)
            _live.discard(path)


def remove_all() -> None:
    """Remove every thread's temporaries and allow no more, for a process about to exit."""
    with renaming:
        _stopped.set()
        for path in list(_live):
            remove(path)


def check_running() -> None:
    if _stopped.is_set():
        raise FileError("the job was interrupted")


def _claim(path: str) -> int | None:
    with renaming:
        check_running()
        if path in _live:
            return None
        _live.add(path)  # first, because a signal handler may run right after the file appears
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        except OSError as error:
            _live.discard(path)
            if isinstance(error, FileExistsError):
                return None
            raise
        if _lock(descriptor, path):
            return descriptor
        _live.discard(path)
        os.close(descriptor)
        return None


def _remove_if_abandoned(path: str) -> bool:
    with renaming, contextlib.suppress(OSError):  # not ours to remove: the next slot will do
        descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            if path not in _live and _lock(descriptor, path):
                os.unlink(path)
                return True
        finally:
            os.close(descriptor)
    return False


def _lock(descriptor: int, path: str) -> bool:
    """Take the lock, and tell whether `path` is now ours alone."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return os.path.samestat(os.fstat(descriptor), os.lstat(path))
    except (BlockingIOError, FileNotFoundError):
        return False
    except OSError:  # some cluster file systems have no locks
        return True
