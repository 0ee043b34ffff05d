"""Printing what a command has found, on standard output: as tables, or as JSON."""

import math
import os
import shlex
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from tensortool.cli.messages import printable

if TYPE_CHECKING:
    from rich.console import Console


NOTHING = "-"
# A table in a file or a pipe is not folded to fit.
_UNLIMITED = 1 << 16
_LEAST_FOLDED_WIDTH = 12
# Between columns.
_GAP = 2


def console() -> "Console":
    from rich.console import Console

    class Results(Console):
        def on_broken_pipe(self) -> None:
            raise BrokenPipeError

    return Results(markup=False, emoji=False, highlight=False)


def print_table(
    headings: Sequence[str] | None,
    rows: Iterable[Sequence[str]],
    numeric: Sequence[str] = (),
    folded: int = -1,
) -> None:
    """Print text in columns; those whose headings are in `numeric` are aligned right.

    Only column `folded` is broken to fit a terminal. If that is not enough, lines stay whole.
    """
    from rich.cells import cell_len
    from rich.table import Table

    table = Table(box=None, pad_edge=False, show_header=headings is not None)
    titles, cells = headings or ("", ""), [list(map(printable, row)) for row in rows]
    for title in titles:
        table.add_column(title, justify="right" if title in numeric else "left", no_wrap=True)
    for row in cells:
        table.add_row(*row)
    table.columns[folded].no_wrap, table.columns[folded].overflow = False, "fold"
    widths = [max(map(cell_len, column)) for column in zip(titles, *cells, strict=True)]
    widths[folded] = min(widths[folded], _LEAST_FOLDED_WIDTH)
    screen = console()
    if not screen.is_terminal or sum(widths) + _GAP * (len(widths) - 1) > screen.width:
        screen.width = _UNLIMITED
    with screen.capture() as captured:
        screen.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def print_json(document: Any) -> None:
    import json

    click.echo(json.dumps(_for_json(document), allow_nan=False))


def command_line(words: Iterable[str]) -> str:
    """Quote words for a shell, with nothing in them that a terminal would obey."""
    return " ".join(shlex.quote(w) if printable(w) == w else _escaped(w) for w in words)


def _escaped(word: str) -> str:
    # With a double quote in it, repr always uses single ones, and escapes as a shell's $'...' does.
    return "$'" + repr(b'"' + os.fsencode(word)).removeprefix("b'\"")


def number(value: float | None, digits: int = 6) -> str:
    """Spell an integer in full, and a float to a few digits."""
    if value is None:
        return NOTHING
    return str(value) if isinstance(value, int) else f"{value:.{digits}g}"


def _for_json(value: Any) -> Any:
    """Spell out what JSON cannot hold: infinity, and the bytes of a name that is not UTF-8."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {key: _for_json(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_for_json(entry) for entry in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
