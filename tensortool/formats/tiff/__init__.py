"""TIFF pictures and stacks of any size and depth, through tifffile.

`pages` finds the pages to read and refuses damaged ones, `read` works out the array that they make
up, `sources` reads boxes of it, and `segments` decodes their strips and tiles. `write` chooses the
kind and the layout of an output, and `sinks` fills it, or `levels` for a pyramid. `fates` lists
what becomes of each tag, and `tags`, `geo`, `systems`, `imagej` and `microscopy` translate them.
"""

from collections.abc import Iterator

from tensortool.core.pipeline import Input, Sink
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec
from tensortool.errors import FormatError
from tensortool.formats.fit import has_same_planes
from tensortool.formats.format import Format, ReadOptions, WriteOptions
from tensortool.formats.picture import decoding_errors
from tensortool.formats.tiff import levels
from tensortool.formats.tiff.pages import check_last_directory
from tensortool.formats.tiff.read import open_pages
from tensortool.formats.tiff.write import ABILITIES, index_map_sink, picture_sink
from tensortool.system.output import Output
from tensortool.system.streams import Stream


class _Tiff(Format):
    abilities = ABILITIES
    plan_levels = staticmethod(levels.plan_levels)
    create_levels = staticmethod(levels.create_levels)
    count_levels = staticmethod(levels.count_levels)

    def open(self, stream: Stream, options: ReadOptions, note: Note) -> Iterator[Input]:
        # DICOM begins with 128 free bytes, which may be the header of a TIFF, whole or not.
        is_dicom = stream.peek(132)[128:] == b"DICM"
        with decoding_errors("tiff"):
            try:
                input = open_pages(stream, options, note)
            except (ValueError, IndexError) as error:
                if not is_dicom:
                    raise
                raise FormatError("its format is DICOM, which tensortool does not read") from error
            if min(input.source.spec.shape, default=1) < 1:  # a length that is no number fails too
                raise ValueError("it has no pixels")
        return iter([input])

    def create(self, output: Output, spec: ArraySpec, options: WriteOptions, note: Note) -> Sink:
        if options.is_index_map:
            return index_map_sink(output, spec, options)
        return picture_sink(output, spec, options, note)

    def whole_spec(self, stream: Stream) -> ArraySpec:
        spec = super().whole_spec(stream)
        if spec.names not in (("H", "W"), ("H", "W", "C")):
            with decoding_errors("tiff"):
                check_last_directory(stream.file)
        return spec

    def rearranges(self, result: ArraySpec, found: ArraySpec, options: WriteOptions) -> bool:
        return has_same_planes(result, found, is_picture=True)


FORMATS: dict[str, Format] = {"tiff": _Tiff()}
