"""What is checked before anything is written: that no file would be lost.

A file system is asked only about names that differ in nothing else, so most jobs never ask.
"""

import contextlib
import functools
import itertools
import os
import stat
import sys
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from tensortool.batch.job import Files, OutputKind, beside
from tensortool.errors import FileError, OptionError
from tensortool.formats.registry import Sidecar, find_sidecars, is_store, is_stored, sidecar_names
from tensortool.system.streams import STANDARD_STREAM, Url, check_local, file_status, input_name

_STREAMS = (STANDARD_STREAM, os.devnull)
_LOOKUPS_BEFORE_LISTING = 32
# The reader of a file that is read for more than one input. No input has this name.
_SEVERAL = ""


class Replacing(NamedTuple):
    """What to do about outputs that exist."""

    overwrite: bool = False
    skip_existing: bool = False


class Claimed(NamedTuple):
    """The inputs to run, each with the outputs that it has claimed."""

    files: list[Files]
    replaces_inputs: bool = False


def claim_outputs(
    all_files: Iterable[Files],
    replacing: Replacing,
    kind: OutputKind,
    logs: Iterable[str] = (),
    listing: str | None = None,
) -> Claimed:
    """Claim the outputs of each input, or refuse the whole job.

    `logs` are the files that the job writes besides its outputs, and `listing` names its inputs.
    """
    if all(replacing):
        raise OptionError("--overwrite and --skip-existing contradict each other")
    # Allocated before the tables of `_Claims`, so that their memory can be returned afterwards.
    all_files, claims = with_sidecars(list(all_files)), _Claims()
    pending, existing, is_directory = [], list[str](), kind is OutputKind.DIRECTORY
    if listing:
        claims.add_reader(listing, _SEVERAL)
    for files in list(filter(claims.claim, all_files)):
        written = files.written
        if STANDARD_STREAM in written:
            _check_standard_output(files)
        found = {
            path: status
            for path in written
            if claims.may_exist(path) and (status := _stored_status(path))
        }
        if replacing.skip_existing and found:
            files = files._replace(has_outputs=True)
        for path, status in found.items():
            claims.check_replaceable(path, status, files, replacing.overwrite)
        if files.old_sidecars:
            claims.check_sidecars(files, replacing)
        existing += found
        pending.append(files)
    for path in logs:
        claims.check_unused(path)
    if existing and is_directory and not any(replacing):
        more = f" and {len(existing) - 1:,} more outputs exist" if existing[1:] else " exists"
        raise FileError(
            f"{existing[0]}{more} already",
            hint="pass --overwrite to replace, or --skip-existing to write only what is missing",
        )
    return Claimed(pending, claims.replaces_inputs)


def with_sidecars(all_files: list[Files]) -> list[Files]:
    """Find the sidecars of the inputs, and those that lie where the outputs will."""
    paths = [path for files in all_files for path in (files.input, files.output)]
    if not (found := find_sidecars(path for path in paths if path not in _STREAMS)):
        return all_files
    from tensortool.formats.sidecars import own_sidecars

    return [
        files._replace(
            sidecars=found.get(files.input, ()),
            old_sidecars=own_sidecars(files.output, found.get(files.output, ())),
        )
        for files in all_files
    ]


class _Claims:
    """Who reads and who writes each file, however its path is spelt."""

    def __init__(self) -> None:
        self.replaces_inputs = False
        self._readers: dict[str, str] = {}
        self._writers: dict[str, Files] = {}
        # By folded path: the first to be given, and any real paths that proved to be other files.
        self._first: dict[str, str] = {}
        self._namesakes: dict[str, list[str]] = {}
        self._folder = functools.lru_cache(maxsize=1024)(_Folder)

    def claim(self, files: Files) -> bool:
        """Record an input's files. Return False if it has been given before."""
        outputs: dict[str, Files] = {}
        for path in files.written:
            if path in _STREAMS:
                continue
            if (key := self._key(path)) in outputs:
                raise OptionError(f"two of the outputs {' and '.join(files.written)} are one file")
            if key in self._writers:
                self._check_second_writer(files, path, key)
                return False
            outputs[key] = files
        self._writers.update(outputs)
        for path in files.read:
            self.add_reader(path, files.input)
        return True

    def add_reader(self, path: str, input: str) -> None:
        key = self._key(path)
        if self._readers.setdefault(key, input) != input:
            self._readers[key] = _SEVERAL

    def _check_second_writer(self, files: Files, path: str, key: str) -> None:
        """Refuse an input whose output is taken, unless it is a repeat."""
        other, real = self._writers[key], self._real(path)
        if self._key(other.input) == self._key(files.input) and other.input_row == files.input_row:
            return
        first = self._real(self._first.get(key, path))
        alike = "" if first == real else f", which this disk does not tell from {first}"
        raise FileError(
            f"{other.label} and {files.label} would both be written to {real}{alike}",
            hint="leave one out with --exclude, or run them into different directories"
            if files.input_row is None
            else "give their pictures different names in the report",
        )

    def check_replaceable(
        self, path: str, status: os.stat_result, files: Files, overwrite: bool
    ) -> None:
        """Refuse an output that exists if it is an input, unless the user has asked for that."""
        reader = self._readers.get(self._key(path))
        if reader is not None and files.has_outputs and path == files.output:
            raise FileError(
                f"{path} is an input, so --skip-existing cannot tell whether it is done",
                hint="write to another directory",
            )
        if reader not in (None, files.input):
            raise FileError(
                f"{path} is an input, and would also be the output of {files.input}",
                hint="write to another directory",
            )
        is_input = any(_overlaps(path, status, read) for read in files.read)
        if is_input and path != files.output:
            raise FileError(f"{path} is an input, which only -o may replace", "name another file")
        self.replaces_inputs |= is_input
        if self.replaces_inputs and not overwrite:
            raise FileError(
                f"{path} is an input, and would be replaced",
                hint="name another output, or pass --overwrite",
            )

    def check_sidecars(self, files: Files, replacing: Replacing) -> None:
        """Refuse to replace a sidecar that is read, or that is no part of an earlier result."""
        is_in_place = is_same_file(files.output, files.input)
        kinds = sidecar_names(os.path.basename(files.output))
        for path in beside(files.output, files.old_sidecars):
            if self._key(path) in self._readers and not is_in_place:
                raise FileError(
                    f"{path} is an input, and would also describe {files.output}",
                    hint="name another output",
                )
            is_foreign = kinds[os.path.basename(path)] is Sidecar.UNKNOWN
            is_asked = any(replacing) or is_stored(files.output)
            if not (replacing.overwrite or (is_asked and not is_foreign)):
                raise FileError(
                    f"{path} exists already, and would not be true of a new {files.output}",
                    hint="name another output, or pass --overwrite to replace it",
                )

    def check_unused(self, path: str) -> None:
        check_local(path)
        key = self._key(path)
        is_used = key in self._writers or any(
            self._key(each) in self._readers for each in _with_folders(os.path.realpath(path))
        )
        is_piped_in = STANDARD_STREAM in self._readers and is_same_file(path, STANDARD_STREAM)
        if path not in _STREAMS and (is_used or is_piped_in):
            raise OptionError(f"{path} is one of the job's inputs or outputs")
        self._writers[key] = Files(path, path)

    def may_exist(self, path: str) -> bool:
        return not self._folder(path[: _name_start(path)]).is_empty

    def _key(self, path: str) -> str:
        """Return a key that is the same for all spellings of one file."""
        if path == STANDARD_STREAM or isinstance(path, Url):
            return path
        real = self._real(path)
        key = folded(real)
        first = self._first.setdefault(key, path)
        if first == path or are_one(self._real(first), real):
            return key
        namesakes = self._namesakes.setdefault(key, [])
        if not (same := [other for other in namesakes if are_one(other, real)]):
            namesakes.append(real)
        return "\0" + (same[0] if same else real)

    def _real(self, path: str) -> str:
        path = path.rstrip(os.sep) or path
        start = _name_start(path)
        folder = self._folder(path[:start])
        if folder.may_hold_links() and os.path.islink(path):
            return os.path.realpath(path)
        return folder.real + path[start:]


class _Folder:
    """What is known of all files in a folder, from one listing once many have been looked up."""

    def __init__(self, path: str) -> None:
        self.real = os.path.join(os.path.realpath(path), "")
        self.is_empty, self._has_links, self._lookups = False, True, 0

    def may_hold_links(self) -> bool:
        self._lookups += 1
        if self._lookups == _LOOKUPS_BEFORE_LISTING:
            try:
                with os.scandir(self.real) as entries:
                    kinds = {entry.is_symlink() for entry in entries}
            except OSError as error:
                kinds = set() if isinstance(error, FileNotFoundError) else {True}
            self.is_empty, self._has_links = not kinds, True in kinds
        return self._has_links


def _with_folders(path: str) -> Iterable[str]:
    """Give an absolute path and the folders above it, any of which may be a store."""
    return list(
        itertools.accumulate(path.split(os.sep), lambda folder, name: folder + os.sep + name)
    )[1:]


def _name_start(path: str) -> int:
    return path.replace("/", os.sep).rfind(os.sep) + 1


def _check_standard_output(files: Files) -> None:
    status = file_status(sys.stdout.buffer) if sys.stdout else None
    if status is None or not stat.S_ISREG(status.st_mode):
        return
    for path in files.read:
        if (other := _status(path)) and os.path.samestat(status, other):
            raise FileError(
                f"{input_name(path)} is the file that standard output is redirected to",
                hint="to replace an input, name it with -o and pass --overwrite",
            )


def is_same_file(output: str, read: str) -> bool:
    """Tell whether replacing `output` would change `read`. Either may lie inside a store."""
    status = _stored_status(output)
    return status is not None and _overlaps(output, status, read)


def _overlaps(output: str, status: os.stat_result, read: str) -> bool:
    """Like `is_same_file`, for an output whose `_stored_status` is known."""
    other = _status(read)
    reads_store = other is not None and stat.S_ISDIR(other.st_mode) and is_store(read)
    # Some network and cloud drives give every file the number 0, so only paths can tell.
    goes_by_path = reads_store or stat.S_ISDIR(status.st_mode) or not status.st_ino
    if goes_by_path and read != STANDARD_STREAM:
        return _lies_in(output, read) or _lies_in(read, output)
    return other is not None and os.path.samestat(status, other)


def _lies_in(path: str, store: str) -> bool:
    store = os.path.realpath(store)
    start = os.sep.join(os.path.realpath(path).split(os.sep)[: store.count(os.sep) + 1])
    return folded(start) == folded(store) and are_one(start, store)


def _stored_status(output: str) -> os.stat_result | None:
    """Return the status of a local file or store, or None for anything else."""
    status = None if output == STANDARD_STREAM or isinstance(output, Url) else _status(output)
    return status if status and (stat.S_ISREG(status.st_mode) or is_store(output)) else None


def _status(path: str) -> os.stat_result | None:
    """Return the status of a path or of standard input, or None if it has none."""
    if path == STANDARD_STREAM:
        return file_status(sys.stdin.buffer) if sys.stdin else None
    try:
        return os.stat(path)
    except (OSError, ValueError):  # as `os.path.exists` does
        return None


def folded(path: str) -> str:
    """Return a spelling that is common to all that some file system takes for this one."""
    path = path.rstrip(". ")  # as Windows does
    return path.lower() if path.isascii() else _decomposed(_decomposed(path).casefold())


def are_one(first: str, second: str) -> bool:
    """Tell whether two real paths that fold alike name one file, which need not exist yet."""
    if first == second:
        return True
    (folder, name), (other_folder, other_name) = os.path.split(first), os.path.split(second)
    if not (name and are_one(folder, other_folder)):
        return False
    if name == other_name:
        return True
    if os.path.lexists(first) and os.path.lexists(second):
        return _are_one_entry(first, second)
    if os.path.lexists(first) or os.path.lexists(second):
        return False
    while not os.path.isdir(folder) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    ignores_case, ignores_form = _ignored_in(folder)
    # NTFS alone ignores case but not form. Such a pair looks like one name there too.
    return ignores_case or (ignores_form and _decomposed(name) == _decomposed(other_name))


def _are_one_entry(first: str, second: str) -> bool:
    status = os.lstat(first)
    if not os.path.samestat(status, os.lstat(second)):
        return False
    if status.st_nlink == 1:
        return True
    # Hard links are one file, but replacing one leaves the other.
    names = {os.path.basename(first), os.path.basename(second)}
    return not names <= set(os.listdir(os.path.dirname(first)))


@functools.lru_cache(maxsize=1024)
def _ignored_in(folder: str) -> tuple[bool, bool]:
    """Tell whether a folder ignores case, and form. No system says, so a hidden file is tried."""
    # As UTF-8, which a locale may be unable to spell.
    composed, decomposed = (os.fsdecode(each.encode()) for each in ("\u00e9", "e\u0301"))
    # Where Windows denies writing, `tempfile` would try two billion other names.
    start = os.path.join(folder, f".tensortool-{os.urandom(8).hex()}-")
    try:
        open(probe := f"{start}a{composed}", "xb").close()
    except OSError:  # nothing can be lost where nothing can be written
        return False, False
    ignored = os.path.exists(f"{start}A{composed}"), os.path.exists(f"{start}a{decomposed}")
    with contextlib.suppress(OSError):
        os.unlink(probe)
    return ignored


def _decomposed(text: str) -> str:
    return unicodedata.normalize("NFD", text)
