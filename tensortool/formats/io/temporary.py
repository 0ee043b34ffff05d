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
from collections.abc import Iterable, Iterator

from tensortool.errors import FileError

_live: dict[str, "Temporary"] = {}
_stopped = threading.Event()
# Hold this around `remove_all` to park the threads that would create or rename, not fail them.
renaming = threading.RLock()


class Temporary:
    """A new, locked file. The caller closes `descriptor`, after renaming or removing it."""

    def __init__(self, destination: str) -> None:
        self.destination = destination
        self.busy = threading.RLock()  # held while names change, for `remove_all` to wait on
        for slot in itertools.count():
            with uninterrupted([self]):
                if self._claim(f"{_stem(destination)}-{slot}.partial"):
                    break

    def displace(self) -> None:
        """Take what is at the destination out of sight. Call this inside `uninterrupted`."""
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.destination)

    def rename(self) -> None:
        """Call this inside `uninterrupted`."""
        os.replace(self.path, self.destination)
        _live.pop(self.path, None)

    def remove(self) -> None:
        with self.busy:
            if _live.get(self.path) is self:
                with contextlib.suppress(OSError):  # must not hide the failure that led here
                    self._delete()
                _live.pop(self.path, None)

    def _delete(self) -> None:
        os.unlink(self.path)

    def _claim(self, path: str) -> bool:
        self.path = path
        # Listed before it exists, so that there is no moment at which an interrupt would miss it.
        if _live.setdefault(path, self) is not self:
            return False
        is_claimed = False
        try:
            if not _stopped.is_set():
                is_claimed = self._create() or (_remove_if_abandoned(path) and self._create())
        finally:
            if not is_claimed:
                _live.pop(path, None)
        return is_claimed

    def _create(self) -> bool:
        try:
            self.descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        except FileExistsError:
            return False
        if _lock(self.descriptor, self.path):
            return True
        os.close(self.descriptor)
        return False


def _stem(destination: str) -> str:
    folder, name = os.path.split(destination)
    return os.path.join(folder, f".tensortool-{zlib.crc32(os.fsencode(name)):08x}")


def remove_all() -> None:
    """Remove every thread's temporaries and allow no more, for a process about to exit."""
    _stopped.set()
    for temporary in list(_live.values()):
        temporary.remove()


@contextlib.contextmanager
def uninterrupted(temporaries: Iterable[Temporary]) -> Iterator[None]:
    """Run a block wholly before `remove_all` gets to these temporaries, or not at all."""
    with contextlib.ExitStack() as locks:
        for temporary in temporaries:
            locks.enter_context(temporary.busy)
        if not _stopped.is_set():
            yield
            return
    with renaming:
        raise FileError("the job was interrupted")


def _remove_if_abandoned(path: str) -> bool:
    with contextlib.suppress(OSError):  # not ours to remove: the next slot will do
        descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            if _lock(descriptor, path):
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
