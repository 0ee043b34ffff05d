"""From an array of any layout to the sink of an image format."""

import functools
from collections.abc import Sequence
from typing import cast

import numpy as np

from tensortool.core.boxes import Box
from tensortool.core.pipeline import Sink
from tensortool.core.resources import Note, check_memory, ignore
from tensortool.core.spec import Array, ArraySpec, DType
from tensortool.formats.images.arranging import Arrangement
from tensortool.formats.images.fitting import Fitting, PixelChange
from tensortool.formats.images.picture import Abilities, encoding_errors
from tensortool.formats.io.output import Output
from tensortool.formats.meaning import Meaning
from tensortool.formats.options import WriteOptions
from tensortool.formats.registry import Format
from tensortool.formats.source import EncodedSink


def default_dtype(format: Format) -> DType:
    """Return the type that `--normalize` gives for this format, where no other is asked for."""
    abilities: Abilities = format.load().ABILITIES[format.name]
    return np.dtype(abilities.dtypes[0])


def create_sink(
    format: Format, output: Output, spec: ArraySpec, options: WriteOptions, note: Note
) -> Sink:
    """Return a sink for `spec`, having refused or noted what the format cannot hold of it."""
    codec = format.load()
    if hasattr(codec, "create_sink"):
        return cast(Sink, codec.create_sink(output, spec, options, note))
    arrangement, fitting, notes = _fit(format, spec, options)
    for text in notes:
        note(text)

    def encode(values: Array) -> None:
        with encoding_errors(format.name, spec.shape):
            pixels = arrangement.view(values)
            for change in fitting.changes:
                pixels = change(pixels, note)
            frames = pixels.reshape(-1, *pixels.shape[-3:])
            output.write_whole(codec.encode(frames, fitting.spec, options, note))

    return EncodedSink(spec, encode)


@functools.lru_cache(maxsize=16)
def _fit(
    format: Format, spec: ArraySpec, options: WriteOptions
) -> tuple[Arrangement, Fitting, list[str]]:
    """Decide how a format stores every array of this spec, and what is to be said of that."""
    abilities: Abilities = format.load().ABILITIES[format.name]
    holds_colors = Meaning.CHANNEL_NAMES not in abilities.meaning
    if holds_colors and spec.storage.flavor and spec.names and spec.names[-2:] == ("H", "W"):
        # A microscope's channels are pictures of their own, and not red, green and blue.
        spec = spec._replace(names=tuple(None if name == "C" else name for name in spec.names))
    notes: list[str] = []
    arrangement = Arrangement.for_image(spec, notes.append)
    with encoding_errors(format.name, spec.shape):
        fitting = Fitting(spec, arrangement, format.name.upper(), abilities, options, notes.append)
    if fitting.expands_palette:
        check_memory("the expanded result", fitting.spec.nbytes, options.max_memory)
    return arrangement, fitting, notes


class PictureSink(Sink):
    """Arranges and changes each box of an array, and hands it to a sink that writes in bands.

    That one takes frames, H, W and C, with all the channels in each chunk.
    """

    def __init__(
        self,
        sink: Sink,
        format_name: str,
        spec: ArraySpec,
        arrangement: Arrangement,
        changes: Sequence[PixelChange] = (),
        note: Note = ignore,
    ) -> None:
        self._sink, self._arrangement, self._changes = sink, arrangement, changes
        self._format_name, self._shape, self._note = format_name, spec.shape, note
        *lengths, channels = arrangement.forwards(spec.shape, 1)
        block = sink.chunks[:-1] if sink.chunks else (1,) * len(lengths)
        self.chunks = arrangement.backwards((*block, channels), len(spec.shape))

    def write(self, box: Box, values: Array) -> None:
        sides = self._arrangement.forwards(box, slice(0, 1))
        pixels = self._arrangement.view(values)
        with encoding_errors(self._format_name, self._shape):
            for change in self._changes:
                pixels = change(pixels, self._note)
            self._sink.write((*sides[:-1], slice(0, pixels.shape[-1])), pixels)

    def finish(self) -> None:
        with encoding_errors(self._format_name, self._shape):
            self._sink.finish()
