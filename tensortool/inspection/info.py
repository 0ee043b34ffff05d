"""What `info` says about an array, gathered in one pass."""

from collections.abc import Iterator
from typing import NamedTuple

from tensortool.core.boxes import Box
from tensortool.core.pipeline import Input, Pipeline
from tensortool.core.resources import Resources
from tensortool.core.spec import Arrays, ArraySpec, nodata_of
from tensortool.errors import naming_file_in_errors
from tensortool.execute.pipelines import scan
from tensortool.formats.format import ReadOptions
from tensortool.formats.read import open_input
from tensortool.formats.registry import format_named
from tensortool.inspection.pictures import Room, Thumbnail
from tensortool.inspection.statistics import NUMERIC_KINDS, Statistics, blocks_of
from tensortool.ops.operator import AxisOptions
from tensortool.steps.nodata import without_mask
from tensortool.system.streams import input_name


class Summary(NamedTuple):
    """What `info` reports of one array."""

    path: str
    format: str | None
    key: str | None
    spec: ArraySpec
    has_mask: bool
    statistics: Statistics
    thumbnail: Thumbnail | None


def summarise_input(
    path: str, options: ReadOptions, axes: AxisOptions, room: Room | None, resources: Resources
) -> Iterator[Summary]:
    """Sum up each array of an input. Given `room`, also make a thumbnail that fits in it."""
    with (
        naming_file_in_errors(input_name(path)),
        open_input(path, options._replace(applies_mask=True), resources.note) as inputs,
    ):
        for input in inputs:
            yield _summarise(path, input.then(*axes.reading_steps(input.spec)), room, resources)


def _summarise(path: str, input: Input, room: Room | None, resources: Resources) -> Summary:
    spec, statistics, thumbnail = input.spec, Statistics(nodata_of(input.spec)), None

    def look(box: Box, arrays: Arrays) -> None:
        for block in blocks_of(arrays[0].ravel("K")):
            statistics.add(block)
        if thumbnail is not None:
            thumbnail.add(box, arrays[0])

    if spec.dtype.kind in NUMERIC_KINDS and spec.size:
        if room is not None:
            abilities = format_named(str(input.format)).load().abilities
            thumbnail = Thumbnail(spec, not abilities.arrays, room)
        scan(Pipeline((input,)), look, resources)
    own = without_mask(spec)
    return Summary(path, input.format, input.key, own or spec, bool(own), statistics, thumbnail)
