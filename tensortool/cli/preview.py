"""Drawing a small picture with the characters of a terminal."""

import itertools
from collections.abc import Iterator, Sequence

from rich.color import Color
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style

Pixel = Sequence[int]
Row = Sequence[Pixel]

MOST_COLUMNS = 100
# From dark to light, for a terminal without colour.
RAMP = " .:-=+*#%@"


def most_pixels(console: Console) -> tuple[int, int]:
    """Return the largest height and width that leave the table in view. A line is two pixels."""
    return 2 * max(console.height - 6, 8), min(console.width, MOST_COLUMNS)


def draw(console: Console, rows: Sequence[Row]) -> None:
    coloured = console.color_system and not console.no_color and not console.options.ascii_only
    line = _half_blocks if coloured else _shades
    for upper, lower in itertools.zip_longest(rows[::2], rows[1::2]):
        console.print(Segments([*line(upper, lower), Segment.line()]), end="")


def _half_blocks(upper: Row, lower: Row | None) -> Iterator[Segment]:
    for column, pixel in enumerate(upper):
        below = None if lower is None else Color.from_rgb(*lower[column])
        yield Segment("\N{UPPER HALF BLOCK}", Style(color=Color.from_rgb(*pixel), bgcolor=below))


def _shades(upper: Row, lower: Row | None) -> Iterator[Segment]:
    for above, below in zip(upper, lower or upper, strict=True):
        yield Segment(RAMP[int((_luma(above) + _luma(below)) / 512 * len(RAMP))])


def _luma(pixel: Pixel) -> float:
    red, green, blue = pixel
    return 0.299 * red + 0.587 * green + 0.114 * blue
