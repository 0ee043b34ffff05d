"""The hidden file in which an output waits, beside its destination, until it is whole.

There are no locks, which network file systems lack or enforce. A name is never used twice, so a
writer can only publish its own bytes. It begins with a hash of the destination's name, so a new
writer finds the temporaries of earlier ones and removes them, without asking whether they were
killed. One that is still running then writes its file again, from the descriptor that it holds.
"""

import contextlib
import os
import threading
import time
import zlib
from collections.abc import Sequence

from tensortool.errors import FileError
from tensortool.system import native

_PREFIX, _SUFFIX = ".tensortool-", ".partial"
_STEM_LENGTH = len(f"{_PREFIX}01234567-")
_NEW_FILE = os.O_RDWR | os.O_CREAT | os.O_EXCL
_COPY_SIZE = 1 << 20
# A listing is trusted for a few hundred times as long as it takes to make.
_SECONDS_PER_ENTRY = 200e-6
_MOST_LISTINGS = 1024

_live: dict[str, "Temporary"] = {}
# By folder: until when it is trusted, and the temporaries of each stem.
_listings: dict[str, tuple[float, dict[str, list[str]]]] = {}
_stopped = threading.Event()
# Hold this around `remove_all` to park the threads that would create or rename, not fail them.
renaming = threading.RLock()


class Temporary:
    """A new file, open as `descriptor` until it is discarded."""

    descriptor: int | None = None
    _is_synced = False

    def __init__(self, destination: str) -> None:
        self.destination = destination
        self.busy = threading.RLock()  # held while names change, for `remove_all` to wait on
        folder, name = os.path.split(destination)
        self._stem = f"{_PREFIX}{zlib.crc32(os.fsencode(name)):08x}-"
        self._start = destination.removesuffix(name) + self._stem
        if listed := _temporaries_in(folder).get(self._stem):
            self._remove_earlier(folder, listed)
        self.path = self._new_path()
        # Listed before it exists, so that there is no moment at which an interrupt would miss it.
        _live[self.path] = self
        try:
            with Uninterrupted([self]):
                self._create()
        except BaseException:
            self.remove()
            raise

    def finish(self, sync: bool) -> None:
        """End the writing. The descriptor stays, as the name may yet be taken away."""
        if not os.access(self.path, os.F_OK):
            self._write_again()
        assert self.descriptor is not None
        self._is_synced = sync
        if sync:
            os.fsync(self.descriptor)
        os.close(os.dup(self.descriptor))  # network file systems report failed writes on a close

    def displace(self) -> None:
        """Take what is at the destination out of sight. Call this inside `Uninterrupted`."""
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.destination)

    def rename(self) -> None:
        """Call this inside `Uninterrupted`."""
        while True:
            try:
                native.replace(self.path, self.destination)
                break
            except FileNotFoundError:
                if os.access(self.path, os.F_OK):
                    raise
                self.finish(self._is_synced)
        del _live[self.path]

    def remove(self) -> None:
        """Take the name away, unless it has become the destination's."""
        if self.path in _live:
            with self.busy, contextlib.suppress(OSError):  # must not hide what led here
                try:
                    self._delete()
                finally:
                    _live.pop(self.path, None)

    def discard(self) -> None:
        """Close and remove. Unlike `remove`, this is only for the writer's own thread."""
        descriptor, self.descriptor = self.descriptor, None
        if descriptor is not None:
            with contextlib.suppress(OSError):
                os.close(descriptor)
        self.remove()

    def _create(self) -> None:
        self.descriptor = native.open_descriptor(self.path, _NEW_FILE)

    def _delete(self) -> None:
        os.unlink(self.path)

    def _new_path(self) -> str:
        return self._start + os.urandom(8).hex() + _SUFFIX

    def _remove_earlier(self, folder: str, listed: list[str]) -> None:
        """Remove the temporaries that other processes have made for this destination."""
        for name in listed:
            if any(own.endswith(name) for own in list(_live)):
                continue
            path = os.path.join(folder, name)
            with contextlib.suppress(OSError):  # it has gone, or is not ours to remove
                if os.path.isdir(path):
                    # In one step, so that its writer can never publish a part of it.
                    os.rename(path, claimed := self._new_path())
                    clear_store_folder(claimed, self.destination)
                else:
                    os.unlink(path)

    def _write_again(self) -> None:
        """Copy the content, whose name another writer has removed, to a new name."""
        assert self.descriptor is not None
        with open(self.descriptor, "rb") as nameless:
            self.descriptor = None
            with Uninterrupted([self]):
                old_path, self.path = self.path, self._new_path()
                _live[self.path] = self
                del _live[old_path]
                self._create()
            assert self.descriptor is not None
            native.copy_permissions(os.fstat(nameless.fileno()), self.descriptor)
            nameless.seek(0)
            with open(self.descriptor, "wb", closefd=False) as copy:
                copy.writelines(iter(lambda: nameless.read(_COPY_SIZE), b""))


class Uninterrupted:
    """Runs a block wholly before `remove_all` gets to these temporaries, or not at all."""

    def __init__(self, temporaries: Sequence[Temporary]) -> None:
        self._temporaries = temporaries

    def __enter__(self) -> None:
        for temporary in self._temporaries:
            temporary.busy.acquire()
        if _stopped.is_set():
            self.__exit__()
            with renaming:
                raise FileError("the job was interrupted")

    def __exit__(self, *exception: object) -> None:
        for temporary in self._temporaries:
            temporary.busy.release()


def forget_inherited() -> None:
    """Begin a forked worker, which must not remove its parent's outputs as it ends."""
    _live.clear()
    _listings.clear()  # it may take the place of one that has died since the last listing


def remove_all() -> None:
    """Remove every thread's temporaries and allow no more, for a process about to exit."""
    _stopped.set()
    for temporary in list(_live.values()):
        temporary.remove()


def clear_store_folder(folder: str, destination: str) -> None:
    """Delete a store's temporary. The store that it displaced, and never replaced, goes back."""
    import shutil

    new, old = os.path.join(folder, "new"), os.path.join(folder, "old")
    if os.path.exists(new):
        if os.path.exists(old) and not os.path.lexists(destination):
            native.replace(old, destination)
        # Under another name, it gets no more files from writers that are still running.
        native.replace(new, os.path.join(folder, "discarded"))
    shutil.rmtree(folder, ignore_errors=True)


def _temporaries_in(folder: str) -> dict[str, list[str]]:
    """List a folder, but so seldom that a job of many files still takes time in proportion."""
    now = time.monotonic()
    trusted_until, names = _listings.get(folder, (now, {}))
    if now < trusted_until:
        return names
    names, count = {}, 0
    with contextlib.suppress(OSError), os.scandir(folder or os.curdir) as entries:
        for entry in entries:
            count += 1
            if entry.name.startswith(_PREFIX) and entry.name.endswith(_SUFFIX):
                names.setdefault(entry.name[:_STEM_LENGTH], []).append(entry.name)
    if len(_listings) >= _MOST_LISTINGS:
        _listings.clear()
    _listings[folder] = now + count * _SECONDS_PER_ENTRY, names
    return names
