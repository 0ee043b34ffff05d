"""Open an input of any format."""

import contextlib
import os
from collections.abc import Iterator

from tensortool.core.resources import Note
from tensortool.formats.arrays.npy_header import MAGIC
from tensortool.formats.io.stream import open_stream
from tensortool.formats.metadata import LAB
from tensortool.formats.options import ReadOptions
from tensortool.formats.registry import MAGIC_LENGTH, NPY, format_of_content
from tensortool.formats.source import Source


@contextlib.contextmanager
def open_input(
    path: str | os.PathLike[str], options: ReadOptions, note: Note
) -> Iterator[Iterator[Source]]:
    """Give the arrays in a file or pipe, at least one, each as soon as its header has arrived.

    Read a source inside the `with` block and, from a pipe, before asking for the next.
    """
    with open_stream(os.fspath(path)) as stream:
        is_npy = stream.peek(len(MAGIC)) == MAGIC
        format = NPY if is_npy else format_of_content(stream.peek(MAGIC_LENGTH))
        if format.is_image:
            from tensortool.formats.images.decoding import image_source

            sources = [image_source(format, stream, options, note)]
        else:
            if options.frame is not None:
                note("--frame picks a frame of an image, and leaves arrays whole")
            sources = format.load().sources(stream, options, note)
        yield (_ready(source, options, note) for source in sources)


def _ready(source: Source, options: ReadOptions, note: Note) -> Source:
    if source.metadata.color != LAB:
        return source
    from tensortool.formats.lab import for_blending

    return for_blending(source, options, note)
