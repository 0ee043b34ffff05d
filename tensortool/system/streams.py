"""Naming and reading inputs, noticing that one has changed, and setting up standard streams."""

import contextlib
import errno
import io
import os
import re
import select
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, Self, cast

from tensortool.core.resources import check_memory
from tensortool.errors import FileError, OptionError
from tensortool.system import native

CHUNK = 1 << 20
DESCRIPTOR_PATHS = ("/dev/std", "/dev/fd/", "/proc/self/fd/")  # names for files already open

STANDARD_STREAM = "-"

# A file's size and the time of its last write. A new name, link or mode changes neither.
Version = tuple[int | str, ...]

# The scheme, the login, the place and the query. A password may hold a slash, unlike a port.
_URL = (
    r"([A-Za-z][A-Za-z0-9+]+)://(?:([^/?#]*|[^/?#:\[]*:(?!\d*(?:[/?#]|$))[^@]*)@)?"
    r"([^?#]*)([^#]*).*"
)


class Url(str):
    """A URL whose text lacks its keys, so that no message, report or name can hold them.

    Whatever is made of that text is a plain string, and has lost them.
    """

    login = ""  # user:password
    query = ""  # with its question mark

    def __eq__(self, other: object) -> bool:
        keys = (other.login, other.query) if isinstance(other, Url) else ("", "")
        return super().__eq__(other) is True and (self.login, self.query) == keys

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def location(text: str) -> str:
    """Return what the user has named: a `Url`, or else the path as it is."""
    if "://" not in text or isinstance(text, Url) or not (match := re.match(_URL, text.strip())):
        return text
    url = Url(f"{match[1].lower()}://{match[3]}")
    url.login, url.query = match[2] or "", match[4]
    return url


def without_keys(text: str) -> str:
    """Take the keys out of any URL in a text, such as an argument that an error repeats."""
    return re.sub(r"[A-Za-z][A-Za-z0-9+]+://\S+", lambda match: location(match[0]), text)


def check_local(output: str) -> None:
    if isinstance(url := location(output), Url):
        raise OptionError(
            f"{url} is a URL, and outputs are local", hint="write to a disk, and upload the result"
        )


def file_status(file: BinaryIO) -> os.stat_result | None:
    """Return the status of an open file, or None for one that lives in memory."""
    try:
        return os.fstat(file.fileno())
    except io.UnsupportedOperation:
        return None


def _unreadable(error: OSError) -> FileError:
    if isinstance(error, FileError):
        return FileError(error.message, error.hint)
    return FileError(f"cannot be read: {error.strerror or error}")


@contextlib.contextmanager
def _read_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _unreadable(error) from error


class Stream:
    """An open file or pipe that can be peeked at. It never waits for a byte not asked for."""

    def __init__(self, file: BinaryIO, size: int | None = None, path: str | None = None) -> None:
        self.file = cast(io.BufferedReader, file)
        self.size = size  # None for a pipe
        self.path = path  # by which another process could open the same file
        self.status: os.stat_result | None = None  # of a regular file, when it was opened
        # Only a file that was open already, such as standard input, may start further on.
        self.position = 0 if size is None or path else file.tell()
        self._peeked = b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.file.close()

    @property
    def version(self) -> Version | None:
        return version_of(self.status) if self.status else None

    def peek(self, count: int) -> bytes:
        if len(self._peeked) < count:
            try:
                self._peeked += self.file.read(count - len(self._peeked))
            except OSError as error:
                raise _unreadable(error) from error
        return self._peeked[:count]

    def read(self, count: int) -> bytes:
        data = self.peek(count)
        self._peeked = self._peeked[count:]
        self.position += len(data)
        return data

    def read_into(self, buffer: memoryview) -> int:
        """Fill `buffer`, and return the count, which falls short only at the end of the input."""
        filled = min(len(self._peeked), len(buffer))
        buffer[:filled] = self.read(filled)
        with _read_errors():
            while filled < len(buffer) and (count := self.file.readinto(buffer[filled:][:CHUNK])):
                filled += count
                self.position += count
        return filled

    def read_at(self, position: int, buffer: memoryview) -> int:
        """Like `read_into`, from anywhere in a file. Several threads may call it at once."""
        filled = 0
        with _read_errors():
            while filled < len(buffer) and (
                count := native.read_at(self.file.fileno(), position + filled, buffer[filled:])
            ):
                filled += count
        return filled

    def expect(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Hear the position and the length of each `read_at` that this thread will call next."""

    def advance_to(self, position: int) -> None:
        """Move forward, stopping early if a pipe ends."""
        if self.size is not None:
            self._peeked = b""
            self.position = self.file.seek(position)
        while self.position < position and self.read(min(CHUNK, position - self.position)):
            pass

    def read_rest(self, max_memory: int) -> bytes:
        if self.size is not None:
            check_memory("the file", self.size - self.position, max_memory)
            if self.size > CHUNK:  # joining the rest to what was peeked would copy it
                self.advance_to(self.position)
            return self.read(self.size - self.position)
        rest = io.BytesIO()
        while chunk := self.read(CHUNK):
            check_memory("the input so far", rest.tell() + len(chunk), max_memory)
            rest.write(chunk)
        return rest.getvalue()

    def rest_as_file(self, max_memory: int) -> BinaryIO:
        """Return the rest as a file that can seek, loading it only if there is no other way."""
        if self.size is None or self.position:
            return io.BytesIO(self.read_rest(max_memory))
        self.advance_to(0)
        return self.file


def open_stream(path: str) -> contextlib.AbstractContextManager[Stream]:
    """Open a file or take standard input, which alone stays open after the `with` block."""
    if isinstance(path, Url):
        raise FileError("only an array or a picture is read from a URL", hint="download it first")
    if path == STANDARD_STREAM:
        if sys.stdin is None:
            raise FileError("cannot be read: it is closed")
        return contextlib.nullcontext(_stream_of(sys.stdin.buffer, None))
    try:
        # With a size for the buffer, Python does not ask whether the file is a terminal.
        file = open(path, "rb", io.DEFAULT_BUFFER_SIZE)  # noqa: SIM115
    except OSError as error:
        raise _unreadable(error) from error
    return _stream_of(file, None if path.startswith(DESCRIPTOR_PATHS) else path)


def _stream_of(file: BinaryIO, path: str | None) -> Stream:
    status = file_status(file)
    if status and stat.S_ISREG(status.st_mode):
        stream = Stream(file, status.st_size, path)
        stream.status = status
        return stream
    if status and stat.S_ISFIFO(status.st_mode):
        native.widen_pipe(file.fileno())
    return Stream(file)


def may_exist(path: str) -> bool:
    """Tell whether an input is there. A URL's server is asked only when it is read."""
    return isinstance(path, Url) or os.path.exists(path)


def absolute(path: str, folder: str | None = None) -> str:
    """Unlike `os.path.abspath`, leave a URL alone, and `..`, which may follow a symbolic link."""
    is_whole = isinstance(path, Url) or os.path.isabs(path)
    return path if is_whole else os.path.join(folder or os.getcwd(), path)


def input_name(path: str) -> str:
    return "standard input" if path == STANDARD_STREAM else path


def version_of(status: os.stat_result) -> Version:
    return status.st_size, status.st_mtime_ns


def changed() -> FileError:
    return FileError(
        "it was changed, moved or removed while it was being read",
        hint="run the job again when nothing else writes to it",
    )


class Watch:
    """Fails its `with` block if anything that it watches has changed by the end."""

    def __init__(self) -> None:
        self._watched: list[tuple[Callable[[], object], object]] = []

    def add(self, look: Callable[[], object], expected: object) -> None:
        """Require that `look()` still returns `expected` at the end of the block."""
        self._watched.append((look, expected))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # A change also explains a failure to decode, but not an interrupt or a closed pipe.
        if error and (isinstance(error, BrokenPipeError) or not isinstance(error, Exception)):
            return
        try:
            for look, expected in self._watched:
                if look() != expected:
                    raise changed() from error
        except FileNotFoundError:
            raise changed() from error


class _Pipe(io.FileIO):
    """Blocks even if another process that shares the pipe has made it non-blocking.

    Clearing that flag instead would change the pipe for the other process too.
    """

    def readinto(self, buffer: Any) -> int:
        while (count := super().readinto(buffer)) is None:
            select.select([self], [], [])
        return count

    def write(self, data: Any) -> int:
        try:
            while (count := super().write(data)) is None:
                select.select([], [self], [])
        except OSError as error:
            if native.is_closed_pipe(error):
                raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from None
            raise
        return count


def prepare_standard_streams() -> None:
    """Make standard pipes block, and escape what cannot be encoded. Call this once, first."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        text = getattr(sys, name)
        if text is None:
            continue
        kind = os.fstat(text.fileno()).st_mode
        if stat.S_ISFIFO(kind) or stat.S_ISSOCK(kind):
            pipe = _Pipe(text.fileno(), mode, closefd=False)
            buffered = io.BufferedReader(pipe) if mode == "r" else io.BufferedWriter(pipe)
            text = io.TextIOWrapper(buffered, text.encoding, line_buffering=name == "stderr")
            setattr(sys, name, text)
        text.reconfigure(errors="backslashreplace")
