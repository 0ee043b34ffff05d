"""Standard streams that wait for a slow partner, and that can spell any name."""

import errno
import io
import os
import select
import stat
import sys
from typing import Any

from tensortool.core import system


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
            if system.is_closed_pipe(error):
                raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from None
            raise
        return count


def prepare_standard_streams() -> None:
    """Call this once, before a command uses any of them."""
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
