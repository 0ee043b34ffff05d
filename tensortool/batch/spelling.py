"""Telling which names are one file, where a file system ignores letter case or Unicode's forms.

A file system is asked only about names that differ in nothing else, so most jobs never ask.
"""

import contextlib
import functools
import os
import unicodedata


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
