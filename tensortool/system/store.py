"""A store, which is a directory of files: listing one, and writing one whole or not at all."""

import contextlib
import errno
import io
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from tensortool.errors import OptionError
from tensortool.system import native
from tensortool.system.output import (
    Output,
    Temporary,
    Uninterrupted,
    clear_store_folder,
    write_errors,
)
from tensortool.system.streams import STANDARD_STREAM, version_of


class StoreOutput(Output):
    """An output that is a directory. `put` fills the temporary `root`, and `commit` renames it.

    `is_store` tells which directories may be replaced. It may raise a reason of its own.
    """

    root: Path

    def __init__(self, path: str | os.PathLike[str], is_store: Callable[[str], bool]) -> None:
        if os.fspath(path) == STANDARD_STREAM:
            raise OptionError(
                "a store is a directory, so it cannot go to standard output",
                hint="name it with -o",
            )
        self._is_store = is_store
        super().__init__(path)

    def _open(self) -> BinaryIO:
        destination = os.path.realpath(self.path)
        self._check_replaceable(destination)
        self._temporary = temporary = _TemporaryStore(destination)
        self.root = temporary.root
        return io.BytesIO()  # a store has no bytes of its own

    def _free_space(self) -> int | None:
        disk = shutil.disk_usage(self.root)
        return disk.free if disk.total else None  # some network file systems report no sizes

    def _finish(self, sync: bool) -> None:
        super()._finish(sync)
        # A directory may have appeared there while the job ran.
        with write_errors(self.path):
            self._check_replaceable(os.path.realpath(self.path))

    def _check_replaceable(self, destination: str) -> None:
        if not os.path.exists(destination):
            return
        if not (os.path.isfile(destination) or self._is_store(destination)):
            raise OSError(errno.EEXIST, "it exists and is not a store, so it is not replaced")
        if not os.access(destination, os.W_OK):
            raise OSError(errno.EACCES, "it is write-protected")


def files_in(folder: str, prefix: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Give every file and link under a folder, with its key: its path there, with slashes."""
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from files_in(entry.path, f"{prefix}{entry.name}/")
            elif entry.name != ".DS_Store":  # macOS leaves one wherever the user has looked
                yield prefix + entry.name, entry


def fingerprint(folder: str) -> int:
    """Return a number that changes when a file under a folder is written, added or removed."""
    return sum(
        hash((key, version_of(entry.stat(follow_symlinks=False))))
        for key, entry in files_in(folder)
    )


def put(root: Path, key: str, data: memoryview) -> None:
    """Write one file of a store's temporary, from any thread or process.

    It never makes `root` itself, so a late writer cannot bring back a store that was discarded.
    """
    with Uninterrupted([]):  # Windows cannot remove a store while files in it keep being opened
        pass
    try:
        for folder in reversed(Path(key).parents[:-1]):
            (root / folder).mkdir(exist_ok=True)
        (root / key).write_bytes(data)
    except OSError:
        with Uninterrupted([]):  # Ctrl-C removes the root, and that is no failure to report
            raise


class _TemporaryStore(Temporary):
    """A hidden directory, which holds the new store.

    One directory cannot be renamed over another. So the old store first moves in here, and goes
    back unless the new one takes its place; after `kill -9`, the next run sees to that.
    """

    @property
    def root(self) -> Path:
        return Path(self.path, "new")

    def finish(self, sync: bool) -> None:
        os.stat(self.root)  # if a later run has removed it, fail before anything is displaced
        if sync:
            for path in filter(Path.is_file, self.root.rglob("*")):
                with open(path, "r+b") as file:
                    os.fsync(file.fileno())

    def displace(self) -> None:
        if os.path.isdir(self.destination):
            with contextlib.suppress(OSError):  # not every file system has modes
                shutil.copymode(self.destination, self.root)
        with contextlib.suppress(FileNotFoundError):
            native.replace(self.destination, Path(self.path, "old"))

    def rename(self) -> None:
        self.displace()
        native.replace(self.root, self.destination)

    def _create(self) -> None:
        os.mkdir(self.path)
        self.root.mkdir()

    def _delete(self) -> None:
        clear_store_folder(self.path, self.destination)
