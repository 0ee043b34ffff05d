"""What `info` says about an array, gathered in one pass."""

from collections.abc import Iterator
from typing import NamedTuple

from tensortool.batch.failures import blaming, input_name
from tensortool.core.axes import Names
from tensortool.core.boxes import Shape
from tensortool.core.resources import Note
from tensortool.core.spec import DType
from tensortool.formats.metadata import Metadata
from tensortool.formats.options import ReadOptions
from tensortool.formats.reading import open_input
from tensortool.formats.source import Source
from tensortool.inspection.blocks import flat_blocks, stored_order
from tensortool.inspection.pictures import Room, Thumbnail
from tensortool.inspection.statistics import NUMERIC_KINDS, Statistics
from tensortool.ops.axis_options import AxisOptions


class Summary(NamedTuple):
    path: str
    shape: Shape
    dtype: DType
    names: Names | None
    metadata: Metadata
    statistics: Statistics
    thumbnail: Thumbnail | None


def summarise_input(
    path: str, options: ReadOptions, choice: AxisOptions, room: Room | None, note: Note
) -> Iterator[Summary]:
    """Sum up each array of an input. Given `room`, also make a thumbnail that fits in it."""
    with blaming(input_name(path)), open_input(path, options, note) as sources:
        for source in sources:
            names = choice.names(source.shape, source.metadata)
            found = _scan(source, names, room)
            yield Summary(path, source.shape, source.dtype, names, source.metadata, *found)


def _scan(
    source: Source, names: Names | None, room: Room | None
) -> tuple[Statistics, Thumbnail | None]:
    statistics = Statistics()
    if source.dtype.kind not in NUMERIC_KINDS or not source.nbytes:
        return statistics, None
    order = stored_order(source)
    thumbnail = None if room is None else Thumbnail(source, names, order, room)
    for block in flat_blocks(source, order):
        statistics.add(block)
        if thumbnail is not None:
            thumbnail.add(block)
    return statistics, thumbnail
