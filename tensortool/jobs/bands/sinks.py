"""Where the bands of a result go."""

from typing import NamedTuple

from tensortool.formats.metadata import Metadata
from tensortool.formats.options import Note, WriteOptions
from tensortool.formats.output import Output


class Destination(NamedTuple):
    """An open output, which its owner commits, and how to write it."""

    output: Output
    metadata: Metadata
    options: WriteOptions
    note: Note
