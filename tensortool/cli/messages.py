"""Everything that is said on standard error: errors, notes, results and progress."""

import contextlib
import os
import re
import sys
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from tensortool.core.resources import Progress
from tensortool.errors import TensorToolError
from tensortool.system import native
from tensortool.system.streams import without_keys

if TYPE_CHECKING:
    from tensortool.cli.progress import Bar
    from tensortool.formats.metadata import Omissions

# Control codes, marks that reorder text, and the bytes of a name that is not valid UTF-8.
_UNPRINTABLE = "[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def printable(text: str) -> str:
    """Spell out what a terminal would obey rather than show."""
    if text.isprintable():
        return text
    return re.sub(_UNPRINTABLE, lambda match: ascii(match[0])[1:-1], text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class Reporter:
    """Prints the running command's messages, as its --quiet and --verbose allow. Thread-safe."""

    def __init__(self) -> None:
        context = click.get_current_context()
        self._name = context.command_path
        self._quiet = bool(context.params.get("quiet"))
        self.is_verbose = bool(context.params.get("verbose"))
        self._on_terminal = sys.stderr is not None and native.is_terminal(sys.stderr)
        self._colored = self._on_terminal and not os.environ.get("NO_COLOR")
        self.errors: list[str] = []
        self._notes: set[str] = set()
        self._omissions: Omissions | None = None
        self._lock = threading.RLock()
        self._bar: Bar | None = None

    def error(self, error: TensorToolError) -> None:
        """Print an error, and add it to `errors`."""
        with self._lock:
            self.errors.append(str(error))
            self._say(error.message, "error", "red")
            if error.hint:
                self._print(f"  {self._styled('hint:', 'cyan')} {printable(error.hint)}")
            if self.is_verbose and type(error) is TensorToolError:
                import traceback

                # From another process, the cause arrives as a note.
                cause, noted = error.__cause__, getattr(error, "__notes__", ())
                for line in "".join(
                    traceback.format_exception(cause) if cause else noted
                ).splitlines():
                    self._print(printable(line))

    def note(self, text: str, input: str | None = None) -> None:
        """Say something that the user may not expect, once however many inputs it is true of."""
        with self._lock:
            if self._quiet or text in self._notes:
                return
            self._notes.add(text)
            if self._omissions is not None and hasattr(text, "omissions"):
                self._omissions = self._omissions.joined(text.omissions)
            else:
                self._say(f"{text} (first for {input})" if input else text, "note", "yellow")

    @contextlib.contextmanager
    def joining_omissions(self) -> Iterator[None]:
        """Name what the outputs of many files lack in one note, at the end."""
        from tensortool.formats.metadata import Omissions

        self._omissions = Omissions()
        try:
            yield
        finally:
            if any(self._omissions):
                self._say(str(self._omissions), "note", "yellow")

    def status(self, text: str) -> None:
        """Say what is happening or has been done, on a terminal or with --verbose."""
        if self.is_verbose or (self._on_terminal and not self._quiet):
            self._say(text)

    def summary(self, text: str) -> None:
        """Say how a long job ended, even where standard error is no terminal."""
        if not self._quiet:
            self._say(text)

    def detail(self, text: str) -> None:
        """Say something only with --verbose."""
        if self.is_verbose:
            self._say(text)

    def announce_compiles(self) -> None:
        """Explain the wait, once, if a kernel has to be compiled."""
        from tensortool.backends.cpu.compile import cache

        def announce() -> None:
            with self._lock:
                cache.on_compile = lambda: None
                self.status("compiling a kernel for this machine; later runs will reuse it")

        cache.on_compile = announce

    @contextlib.contextmanager
    def progress(self, unit: str | None = None, delay: float = 0.5) -> Iterator[Progress]:
        """Give a function to call with the work done and the total, in `unit`s if it has any.

        On a terminal a bar appears once `delay` seconds have passed with work still to do.
        """
        started = time.monotonic()
        with contextlib.ExitStack() as stack:

            def advance(done: int, total: int) -> None:
                with self._lock:
                    if self._bar is not None:
                        self._bar.update(done, total)
                    elif done < total and time.monotonic() - started >= delay:
                        from tensortool.cli.progress import showing_bar

                        self._bar = stack.enter_context(showing_bar(unit, done, total))

            try:
                yield advance if self._on_terminal and not self._quiet else lambda done, total: None
            finally:
                self._bar = None

    def _say(self, text: str, kind: str | None = None, color: str | None = None) -> None:
        label = f"{self._styled(f'{kind}:', color)} " if kind else ""
        self._print(f"{self._name}: {label}{printable(text)}")

    def _styled(self, text: str, color: str | None) -> str:
        return click.style(text, fg=color, bold=True) if self._colored else text

    def _print(self, line: str) -> None:
        line = without_keys(line)
        # A log that has closed or filled up is no reason to abandon the data.
        with self._lock, contextlib.suppress(OSError):
            if self._bar is not None:
                self._bar.print_above(line)
            else:
                click.echo(line, err=True)
