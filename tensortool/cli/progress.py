"""The progress bar. It has a file of its own because rich is slow to import."""

import contextlib
from collections.abc import Iterator

from rich import progress
from rich.console import Console
from rich.text import Text

from tensortool.system.interrupts import on_interrupt


class Bar:
    def __init__(self, display: progress.Progress, done: int, total: int) -> None:
        self._display = display
        self._task = display.add_task("", completed=done, total=total)

    def update(self, done: int, total: int) -> None:
        self._display.update(self._task, completed=done, total=total)

    def print_above(self, line: str) -> None:
        self._display.console.print(Text.from_ansi(line), soft_wrap=True)


class _Console(Console):
    def show_cursor(self, show: bool = True) -> bool:
        """Never hide the cursor, since a killed or suspended job could not show it again."""
        return False


class _Rate(progress.ProgressColumn):
    def __init__(self, unit: str) -> None:
        super().__init__()
        self._unit = unit

    def render(self, task: progress.Task) -> Text:
        return Text(f"{task.speed or 0:,.1f} {self._unit}s/s", style="progress.data.speed")


@contextlib.contextmanager
def showing_bar(unit: str | None, done: int, total: int) -> Iterator[Bar]:
    """Show the count and the rate of `unit`s, or else a percentage, and the time left."""
    amounts = (
        [progress.MofNCompleteColumn(), _Rate(unit)] if unit else [progress.TaskProgressColumn()]
    )
    display = progress.Progress(
        progress.BarColumn(),
        *amounts,
        progress.TimeRemainingColumn(),
        "left",
        console=_Console(stderr=True),
        refresh_per_second=5,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar = Bar(display, done, total)
    # Stopping is what takes the bar off the screen.
    with on_interrupt(display.stop), display:
        yield bar
