"""An output that appears whole or not at all."""

import contextlib
import errno
import functools
import io
import os
import stat
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import IO, BinaryIO, Self

from tensortool.core.resources import describe_size
from tensortool.errors import FileError, OptionError
from tensortool.system import native
from tensortool.system.streams import DESCRIPTOR_PATHS, STANDARD_STREAM, file_status
from tensortool.system.temporary import Temporary, Uninterrupted

# Writes bytes at a position.
WriteAt = Callable[[int, memoryview], None]

_LARGE = 1 << 20  # a smaller output is not worth asking the file system about
_SUPERSEDED = "its temporary has been removed, perhaps by another run that writes the same output"


class Output:
    """A destination for bytes. Leaving its `with` block without `commit` discards them.

    A regular file is staged under a temporary name. Standard output, devices and named pipes are
    written directly.
    """

    def __init__(self, path: str | os.PathLike[str], is_text: bool = False) -> None:
        self.path = os.fspath(path)
        self.is_standard_pipe = False
        self._temporary: Temporary | None = None
        self._expected_size = 0
        self._size = 0
        self._spool: IO[bytes] | None = None
        with write_errors(self.path):
            self._file = self._open_standard() if self.path == STANDARD_STREAM else self._open()
        if not (is_text or self.is_staged) and native.is_terminal(self._file):
            self.__exit__()
            raise OptionError(
                "binary data is not written to a terminal",
                hint="name a file with -o, or pipe the output into another command",
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.path != STANDARD_STREAM:
            with contextlib.suppress(OSError):  # it is unbuffered, so no write is left to fail
                self._file.close()
        if self._spool is not None:
            with contextlib.suppress(OSError):
                self._spool.close()
        if self._temporary is not None:
            self._temporary.discard()

    @property
    def is_staged(self) -> bool:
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
        if size >= _LARGE and self.is_staged:
            # So that the next output's check sees it as taken. It also spares ext4 a flush on
            # replacing the old file: 0.04 s against 0.3 s for 800 MB.
            native.allocate(self._file.fileno(), self._size, size)

    def write(self, data: bytes | bytearray | memoryview) -> None:
        with write_errors(self.path):
            _write_all(self._file, data)
        self._size += len(data)

    def write_at(self, position: int, data: memoryview) -> None:
        """Fill in part of what was reserved. The output must be staged."""
        _write_at(self.path, self._file.fileno(), position, data)
        self._size += len(data)

    def read_at(self, position: int, buffer: memoryview) -> None:
        """Read back part of a staged output. Past its end, `buffer` is left as it is."""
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
        """Return a scratch file beside a staged output, which lasts no longer than the output."""
        import tempfile

        assert self._temporary is not None
        folder = os.path.dirname(os.path.abspath(self._temporary.path))
        with write_errors(self.path):
            self._spool = tempfile.TemporaryFile(prefix=".tensortool-", dir=folder)  # noqa: SIM115
        return self._spool

    def commit(self, indices: "Output | None" = None, sync: bool = False) -> None:
        """Put the output in place, with its index map if it has one.

        The old values go first and the new ones come last, so that wherever the process dies,
        values that exist match the index map beside them. With `sync` the content is on the disk
        first, so that a power cut cannot take both an input and the output that replaces it.
        """
        outputs = [self] if indices is None else [indices, self]
        for output in outputs:
            output._finish(sync)
        staged = [(output.path, output._temporary) for output in outputs if output._temporary]
        with Uninterrupted([temporary for _, temporary in staged]):
            if indices is not None and self._temporary is not None:
                with write_errors(self.path):
                    self._temporary.displace()
            for path, temporary in staged:
                with write_errors(path):
                    temporary.rename()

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
    """Explains a failure to write as one of the output at `path`."""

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
