"""Noticing that an input has changed while it was read, which would make the result a mix."""

import os
from collections.abc import Callable
from typing import Self

from tensortool.errors import FileError

# The size and the time of the last write. A new name, link or mode changes neither.
Version = tuple[int, int]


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
        self._watched.append((look, expected))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # A change also explains a failure to decode, but not an interrupt or a closed pipe.
        if isinstance(error, BrokenPipeError) or not isinstance(error, Exception | None):
            return
        try:
            is_unchanged = all(look() == expected for look, expected in self._watched)
        except FileNotFoundError:
            is_unchanged = False
        if not is_unchanged:
            raise changed() from error
