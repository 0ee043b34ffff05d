"""An output that appears whole or not at all: it is written to a temporary, and then renamed."""

import contextlib
import errno
import functools
import io
import os
import stat
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import IO, BinaryIO, Self

from tensortool.core.resources import describe_size
from tensortool.errors import FileError, OptionError
from tensortool.system import native
from tensortool.system.streams import DESCRIPTOR_PATHS, STANDARD_STREAM, file_status

# Writes bytes at a position.
WriteAt = Callable[[int, memoryview], None]

_LARGE = 1 << 20  # a smaller output is not worth asking the file system about
_SUPERSEDED = "its temporary has been removed, perhaps by another run that writes the same output"

_PREFIX, _SUFFIX = ".tensortool-", ".partial"
_STEM_LENGTH = len(f"{_PREFIX}01234567-")
_NEW_FILE = os.O_RDWR | os.O_CREAT | os.O_EXCL
_COPY_SIZE = 1 << 20
# A folder's listing is reused for a thousand times as long as it takes to make.
_SECONDS_PER_ENTRY = 1e-3
_MOST_LISTINGS = 1024

# This process's temporaries, by path.
_live: dict[str, "Temporary"] = {}
# By folder: when its listing expires, and the temporaries of each stem.
_listings: dict[str, tuple[float, dict[str, list[str]]]] = {}
_stopped = threading.Event()
# Held around `remove_all`, so that threads about to create or rename a file wait, and do not fail.
renaming = threading.RLock()


class Output:
    """A destination for bytes. Leaving its `with` block without `commit` discards them.

    A regular file is written under a temporary name. Standard output, devices and named pipes are
    written directly.
    """

    _sidecars: "tuple[Output, ...]" = ()
    # The files that describe what this output replaces, and that the commit removes.
    stale_sidecars: tuple[str, ...] = ()

    def __init__(self, path: str | os.PathLike[str], is_text: bool = False) -> None:
        self.path = os.fspath(path)
        self.is_standard_pipe = False
        self._temporary: Temporary | None = None
        self._expected_size = 0
        self._size = 0
        self._spool: IO[bytes] | None = None
        with write_errors(self.path):
            self._file = self._open_standard() if self.path == STANDARD_STREAM else self._open()
        if not (is_text or self.has_temporary) and native.is_terminal(self._file):
            self.__exit__()
            raise OptionError(
                "binary data is not written to a terminal",
                hint="name a file with -o, or pipe the output into another command",
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for sidecar in self._sidecars:
            sidecar.__exit__()
        if self.path != STANDARD_STREAM and not self._file.closed:
            with contextlib.suppress(OSError):  # it is unbuffered, so no write is left to fail
                self._file.close()
        if self._spool is not None:
            with contextlib.suppress(OSError):
                self._spool.close()
        if self._temporary is not None:
            self._temporary.discard()

    @property
    def has_temporary(self) -> bool:
        return self._temporary is not None

    def check_room(self, size: int) -> None:
        """Fail now if the disk has no room for `size` more bytes, the least that will come."""
        free = self._free_space() if size >= _LARGE else None
        if free is not None and size > free:
            raise FileError(
                f"cannot write {_describe(self.path)}: it needs {describe_size(size)} or more, "
                f"but the disk has {describe_size(free)} free",
                hint="make room, or write to another disk",
            )

    def reserve(self, size: int) -> None:
        """Announce `size` more bytes. It fails now if the disk has no room for them."""
        self._expected_size = self._size + size
        self.check_room(size)
        if size >= _LARGE and self.has_temporary:
            # So that the next output's check sees it as taken. It also spares ext4 a flush on
            # replacing the old file: 0.04 s against 0.3 s for 800 MB.
            native.allocate(self._file.fileno(), self._size, size)

    def write(self, data: bytes | bytearray | memoryview) -> None:
        with write_errors(self.path):
            _write_all(self._file, data)
        self._size += len(data)

    def write_at(self, position: int, data: memoryview) -> None:
        """Fill in part of what was reserved. The output must have a temporary."""
        _write_at(self.path, self._file.fileno(), position, data)
        self._size += len(data)

    def read_at(self, position: int, buffer: memoryview) -> None:
        """Read back part of the temporary. Past its end, `buffer` is left as it is."""
        with write_errors(self.path):
            while buffer and (count := native.read_at(self._file.fileno(), position, buffer)):
                position, buffer = position + count, buffer[count:]

    def write_whole(self, parts: Sequence[bytes | bytearray | memoryview]) -> None:
        self.reserve(sum(map(len, parts)))
        for part in parts:
            self.write(part)

    def share(self) -> str:
        """Return the temporary's path, for other processes to fill in what was reserved."""
        assert self._temporary is not None
        with write_errors(self.path):
            self._size = self._file.truncate(self._expected_size)
        return os.path.abspath(self._temporary.path)

    def spool(self) -> IO[bytes]:
        """Return a scratch file beside the temporary, which lasts no longer than the output."""
        import tempfile

        assert self._temporary is not None
        folder = os.path.dirname(os.path.abspath(self._temporary.path))
        with write_errors(self.path):
            self._spool = tempfile.TemporaryFile(prefix=".tensortool-", dir=folder)  # noqa: SIM115
        return self._spool

    def add_sidecar(self, path: str, content: bytes) -> None:
        """Write a file that belongs to this one, such as a world file, and is committed with it."""
        self._sidecars += (sidecar := Output(path),)
        sidecar.write(content)
        self.stale_sidecars = tuple(each for each in self.stale_sidecars if each != path)

    def commit(self, indices: "Output | None" = None, in_place: bool = False) -> None:
        """Put the output in place, with its index map if it has one.

        The old values go first and the new ones come last, so that wherever the process dies,
        values that exist match the index map and the sidecars beside them. An input that is
        replaced `in_place` is never removed first, and keeps its sidecars until then. Its result is
        synced, so that a power cut cannot take both.
        """
        early, late = ((), self._sidecars) if in_place else (self._sidecars, ())
        outputs = [*filter(None, [indices]), *early, self, *late]
        for output in outputs:
            output._finish(sync=in_place)
        renames = [(output.path, output._temporary) for output in outputs if output._temporary]
        with Uninterrupted([temporary for _, temporary in renames]):
            if outputs[0] is not self and self._temporary is not None and not in_place:
                with write_errors(self.path):
                    self._temporary.displace()
            for path, temporary in renames:
                with write_errors(path):
                    temporary.rename()
            for path in self.stale_sidecars:
                with write_errors(path), contextlib.suppress(FileNotFoundError):
                    os.unlink(path)

    def _free_space(self) -> int | None:
        status = file_status(self._file)
        if status is None or not stat.S_ISREG(status.st_mode):
            return None
        path = self._temporary.path if self._temporary else None
        return native.free_space(self._file.fileno(), path)

    def _open_standard(self) -> BinaryIO:
        if sys.stdout is None:
            raise OSError(errno.EBADF, "it is closed")
        file = sys.stdout.buffer
        status = file_status(file)
        if status and (stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode)):
            self.is_standard_pipe = True
            native.widen_pipe(file.fileno())
        # Past the buffer, nothing is left for the interpreter to fail on as it exits.
        return getattr(file, "raw", file)

    def _open(self) -> BinaryIO:
        replaced, is_link = None, False
        try:
            is_link = stat.S_ISLNK(os.lstat(self.path).st_mode)
            replaced = os.stat(self.path)
        except FileNotFoundError:
            pass
        if replaced is not None:
            if stat.S_ISDIR(replaced.st_mode):
                raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
            if not stat.S_ISREG(replaced.st_mode) or self.path.startswith(DESCRIPTOR_PATHS):
                return open(self.path, "ab", buffering=0)
            if not os.access(self.path, os.W_OK):
                raise OSError(errno.EACCES, "it is write-protected")
        self._temporary = Temporary(os.path.realpath(self.path) if is_link else self.path)
        assert self._temporary.descriptor is not None
        if replaced is not None:
            native.copy_permissions(replaced, self._temporary.descriptor)
        return io.FileIO(self._temporary.descriptor, "w", closefd=False)

    def _finish(self, sync: bool) -> None:
        assert self._size >= self._expected_size, "fewer bytes were written than announced"
        if self._temporary is not None:
            self._file.close()
            with write_errors(self.path):
                self._temporary.finish(sync)


@contextlib.contextmanager
def open_shared(path: str) -> Iterator[WriteAt]:
    """Give a function that writes at any position of another process's temporary."""
    with write_errors(path):
        descriptor = native.open_descriptor(path, os.O_WRONLY)
    try:
        yield functools.partial(_write_at, path, descriptor)
    finally:
        with write_errors(path):
            os.close(descriptor)


def _write_all(file: BinaryIO, data: bytes | bytearray | memoryview) -> None:
    rest = memoryview(data)
    while rest:
        count = file.write(rest)
        if not count:
            raise OSError(errno.EIO, "it takes no more data")
        rest = rest[count:]


def _write_at(path: str, descriptor: int, position: int, data: memoryview) -> None:
    with write_errors(path):
        while data:
            count = native.write_at(descriptor, position, data)
            data, position = data[count:], position + count


def _describe(path: str) -> str:
    return "standard output" if path == STANDARD_STREAM else repr(path)


class write_errors:  # a generator would take three times as long, several times for each file
    """Turns an `OSError` into a `FileError` that names the output at `path`."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # A closed pipe is no failure, and ends silently.
        if not isinstance(error, OSError) or isinstance(error, BrokenPipeError | FileError):
            return
        cause = error.strerror
        if error.errno == errno.ENOENT:
            has_folder = os.path.isdir(os.path.dirname(os.path.realpath(self._path)))
            cause = _SUPERSEDED if has_folder else "its folder does not exist"
        raise FileError(f"cannot write {_describe(self._path)}: {cause}") from error


class Temporary:
    """The hidden file in which an output is written, beside its destination, until it is whole.

    There are no locks, which network file systems lack or enforce. A name is never used twice, so a
    writer can only publish its own bytes. It begins with a hash of the destination's name, so a new
    writer finds the temporaries of earlier ones and removes them, without asking whether they were
    killed. One that is still running then writes its file again, from its open `descriptor`.
    """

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
        """End the writing. The file stays open, in case another run removes its name."""
        if not os.access(self.path, os.F_OK):
            self._write_again()
        assert self.descriptor is not None
        self._is_synced = sync
        if sync:
            os.fsync(self.descriptor)
        os.close(os.dup(self.descriptor))  # network file systems report failed writes on a close

    def displace(self) -> None:
        """Remove what is at the destination. Call this inside `Uninterrupted`."""
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.destination)

    def rename(self) -> None:
        """Move the file to its destination. Call this inside `Uninterrupted`."""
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
        """Delete the file, unless it has reached its destination. Any thread may call this."""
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
    """Holds off `remove_all` for these temporaries. Once that has begun, the block does not run."""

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
    """Forget the parent's temporaries in a forked worker, which must not remove them as it ends."""
    _live.clear()
    _listings.clear()  # it may take the place of one that has died since the last listing


def remove_all() -> None:
    """Remove every thread's temporaries and allow no more, for a process about to exit."""
    _stopped.set()
    for temporary in list(_live.values()):
        temporary.remove()


def clear_store_folder(folder: str, destination: str) -> None:
    """Delete a store's temporary, and put back the old store if the new one never replaced it."""
    import shutil

    new, old = os.path.join(folder, "new"), os.path.join(folder, "old")
    if os.path.exists(new):
        if os.path.exists(old) and not os.path.lexists(destination):
            native.replace(old, destination)
        # Under another name, it gets no more files from writers that are still running.
        native.replace(new, os.path.join(folder, "discarded"))
    shutil.rmtree(folder, ignore_errors=True)


def _temporaries_in(folder: str) -> dict[str, list[str]]:
    """Return the temporaries in a folder by stem. The listing is cached, as every output asks."""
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
