"""Printing what a command has found, on standard output: as tables, or as JSON."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from tensortool.cli.command import option
from tensortool.cli.reporting import printable

if TYPE_CHECKING:
    from rich.console import Console

json_option = option("--json", "as_json", is_flag=True, group="Result", help="Print JSON.")

NOTHING = "-"
# A table in a file or a pipe is not folded to fit.
_UNLIMITED = 1 << 16


def console() -> "Console":
    from rich.console import Console

    class Results(Console):
        def on_broken_pipe(self) -> None:
            raise BrokenPipeError

    return Results(markup=False, emoji=False, highlight=False)


def print_table(
    headings: Sequence[str] | None, rows: Iterable[Sequence[str]], numeric: Sequence[str] = ()
) -> None:
    """Print text in columns; those whose headings are in `numeric` are aligned right."""
    from rich.table import Table

    table = Table(box=None, pad_edge=False, show_header=headings is not None)
    for heading in headings or ("", ""):
        if heading in numeric:
            table.add_column(heading, justify="right", no_wrap=True)
        else:
            table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    screen = console()
    if not screen.is_terminal:
        screen.width = _UNLIMITED
    with screen.capture() as captured:
        screen.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_json(document: Any) -> None:
    import json

    click.echo(json.dumps(_strict(document), allow_nan=False))


def number(value: float | None, digits: int = 6) -> str:
    """Spell an integer in full, and a float to a few digits."""
    if value is None:
        return NOTHING
    return str(value) if isinstance(value, int) else f"{value:.{digits}g}"


def _strict(value: Any) -> Any:
    """JSON has no infinity, so it becomes the string "inf"."""
    if isinstance(value, dict):
        return {key: _strict(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(entry) for entry in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
