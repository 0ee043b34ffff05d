"""Finding a job's inputs: named files, the files of directories, and lists of files."""

import fnmatch
import itertools
import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

from tensortool.core.resources import DEFAULT_MAX_MEMORY
from tensortool.errors import FileError, FormatError, naming_file_in_errors
from tensortool.formats.registry import (
    FormatEntry,
    format_of_store,
    format_of_suffix,
    is_store,
    possible_sidecars,
    sidecars_of,
)
from tensortool.system.streams import (
    STANDARD_STREAM,
    Url,
    input_name,
    location,
    may_exist,
    open_stream,
)

Identity = tuple[int, int] | str


class Found(NamedTuple):
    """One input of a job."""

    path: str
    # Its place in the output directory.
    name: str


class Filters(NamedTuple):
    """Which of a directory's files are taken, and in what order."""

    recursive: bool = False
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    # Otherwise a folder's own files come before those of the folders in it.
    sorts_by_path: bool = False


class Selection:
    """Gathers inputs, in a repeatable order, and counts what it passes over."""

    def __init__(self, filters: Filters, avoided_folders: Iterable[str] = ()) -> None:
        self.inputs: list[Found] = []
        self.unreadable: list[tuple[str, FileError]] = []
        self.ignored_files = 0
        self.ignored_folders = 0
        # Of the files that were passed over only because no format has their suffix.
        self.unknown_suffixes: Counter[str] = Counter()
        # Whether a recursive walk would have gone further.
        self.stopped_at_folders = False
        self._filters = filters
        self._avoided = {_identity(path) for path in avoided_folders if is_folder(path)}

    def add_named(self, path: str) -> None:
        """A directory's contents go to the top of the output directory, and so does a file."""
        local = _as_path(path)
        self._add_given(path, "" if is_folder(path) else os.path.basename(os.path.normpath(local)))

    def add_listed(self, paths: list[str]) -> None:
        for path, name in zip(paths, _names_in_tree(paths), strict=True):
            self._add_given(path, "" if name == os.curdir else name)

    def _add_given(self, path: str, name: str) -> None:
        folders = itertools.accumulate(name.split(os.sep), os.path.join)
        if name and any(_matches(folder, self._filters.exclude) for folder in folders):
            self.ignored_files += 1
        elif is_folder(path):
            start = len(self.inputs)
            self._walk(path, name)
            if self._filters.sorts_by_path:
                self.inputs[start:] = sorted(self.inputs[start:])
        elif may_exist(path):
            self._add_file(path, name)
        else:
            is_padded = path != path.strip(" \t'\"")
            hint = "spaces and quotes around a name count as part of it" if is_padded else None
            self.unreadable.append((path, FileError(f"{path}: there is no such file", hint)))

    def _add_file(self, path: str, name: str) -> None:
        include, exclude = self._filters.include, self._filters.exclude
        if (exclude and _matches(name, exclude)) or (include and not _matches(name, include)):
            self.ignored_files += 1
        else:
            self.inputs.append(Found(path, name))

    def _walk(self, root: str, name: str) -> None:
        pending: list[tuple[str, str, tuple[Identity, ...]]] = [(root, name, ())]
        while pending:
            folder, name, ancestors = pending.pop()
            try:
                identity = _identity(folder)
                if identity in ancestors or (ancestors and identity in self._avoided):
                    self.ignored_folders += 1
                    continue
                with os.scandir(folder) as entries:
                    inner = self._take(sorted(entries, key=attrgetter("name")), name)
            except OSError as error:
                failure = FileError(f"{folder}: cannot be listed: {error.strerror}")
                self.unreadable.append((folder, failure))
                continue
            pending += [
                (found.path, found.name, (*ancestors, identity)) for found in reversed(inner)
            ]

    def _take(self, entries: list[os.DirEntry[str]], folder_name: str) -> list[Found]:
        """Select the files among `entries`, and return the folders to go into."""
        filters, folders, prefix = self._filters, [], os.path.join(folder_name, "")
        start, unknown = len(self.inputs), set()
        for entry in entries:
            name, is_hidden = prefix + entry.name, entry.name.startswith(".")
            kind = _kind(entry)
            if kind == "folder":
                is_wanted = not (is_hidden or _matches(name, filters.exclude))
                if is_wanted and filters.recursive:
                    folders.append(Found(entry.path, name))
                else:
                    self.ignored_folders += 1
                    self.stopped_at_folders |= is_wanted
            elif kind == "file" and not is_hidden and (filters.include or _format_of(entry)):
                self._add_file(entry.path, name)
            else:
                self.ignored_files += 1
                if kind == "file" and not (is_hidden or _matches(name, filters.exclude)):
                    unknown.add(entry.name)
        if listed := possible_sidecars(unknown):
            sidecars = {n for found in self.inputs[start:] for n in sidecars_of(found.path, listed)}
            self.ignored_files -= len(sidecars)
            unknown -= sidecars
        self.unknown_suffixes.update(os.path.splitext(each)[1] for each in sorted(unknown))
        return folders


def is_folder(path: str) -> bool:
    """Tell whether a path is a directory of inputs. A store is a directory, but one input."""
    return os.path.isdir(path) and not is_store(path)


def read_list(path: str, null: bool) -> list[str]:
    """Return the names in a list. They are literal: only line ends and a BOM are taken off."""
    with naming_file_in_errors(f"--files-from {input_name(path)}"), open_stream(path) as stream:
        # On Windows, `os.fsdecode` would raise on a list that is not UTF-8.
        data = stream.read_rest(DEFAULT_MAX_MEMORY)
        text = data.decode(sys.getfilesystemencoding(), "surrogateescape").removeprefix("\ufeff")
        if "\0" in text and not null:
            raise FormatError(
                "the list holds NUL bytes",
                hint="pass --null if it is from find -print0; if it is UTF-16, save it as UTF-8",
            )
        if null and "\0" not in text and "\n" in text:
            raise FormatError("the list has lines and no NUL bytes", hint="leave out --null")
    names = re.split("\0" if null else "[\r\n]", text)
    return ["./-" if name == STANDARD_STREAM else location(name) for name in names if name.strip()]


def _as_path(path: str) -> str:
    """Spell a URL as an absolute path of its host and its folders, to name an output by it."""
    if not isinstance(path, Url):
        return path
    from urllib.parse import unquote

    scheme, _, place = path.partition("://")
    names = map(unquote, place.split("/")) if scheme.startswith("http") else place.split("/")
    # No name may lead out of the output directory, or be one that some system refuses.
    safe = (re.sub(r'^\.\.$|[/\\:*?"<>|\0]', "_", name) for name in names)
    return os.path.join(os.sep, *safe)


def _names_in_tree(paths: list[str]) -> Iterator[str]:
    """Paths below the working directory keep their folders; others lose those they all share."""
    paths = [os.path.normpath(_as_path(path)) for path in paths]
    outside = {path: os.path.abspath(path) for path in paths if _is_outside(path)}
    folders = {path if is_folder(path) else os.path.dirname(path) for path in outside.values()}
    try:
        shared = len(os.path.commonpath(list(folders)))
    except ValueError:  # there are none, or they are on several drives, which become folders
        shared = 0
    names = {path: _without_drive(whole[shared:]) for path, whole in outside.items()}
    return (names.get(path, path) for path in paths)


def _without_drive(path: str) -> str:
    drive, rest = os.path.splitdrive(path)
    return (drive.replace(":", "") + rest).lstrip(os.sep)


def _is_outside(path: str) -> bool:
    return path.partition(os.sep)[0] in ("", os.pardir) or bool(os.path.splitdrive(path)[0])


def _kind(entry: os.DirEntry[str]) -> str:
    """Return "file", "folder" or "other", such as a pipe, which would block the job.

    A broken link counts as a file, so that it fails by name.
    """
    if entry.is_symlink() and not os.path.exists(entry.path):
        return "file"
    if entry.is_dir():
        return "file" if is_store(entry.path) else "folder"
    return "file" if entry.is_file() else "other"


def _format_of(entry: os.DirEntry[str]) -> FormatEntry | None:
    return format_of_store(entry.path) if entry.is_dir() else format_of_suffix(entry.name)


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    """A pattern with a slash is for the end of the path in the tree, and any other for the name."""
    for pattern in patterns:
        ending = pattern.replace(os.sep, "/").removeprefix("**/").removeprefix("./").strip("/")
        path = name.replace(os.sep, "/") if "/" in ending else os.path.basename(name)
        if fnmatch.fnmatchcase(f"/{path}", f"*/{ending}"):
            return True
    return False


def _identity(path: str) -> Identity:
    status = os.stat(path)
    # Some network and cloud drives give every file the number 0.
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)
