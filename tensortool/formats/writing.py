"""Write a whole array in any format."""

from tensortool.core.resources import Note
from tensortool.core.spec import Array
from tensortool.formats.io.output import Output
from tensortool.formats.metadata import Metadata
from tensortool.formats.options import WriteOptions
from tensortool.formats.registry import index_map_format, output_format


def write_array(
    output: Output, array: Array, metadata: Metadata, options: WriteOptions, note: Note
) -> None:
    """Encode `array` into `output`, which the caller then commits."""
    format = output_format(output.path, options.format)
    if format.is_image:
        from tensortool.formats.images.encoding import write_image

        write_image(format, output, array, metadata, options, note)
        return
    if options.changes_values:
        from tensortool.ops.shading import shade_array

        array, metadata = shade_array(array, metadata, options, note)
    format.load().write(output, array, metadata, options, note)


def write_index_map(
    output: Output, indices: Array, metadata: Metadata, options: WriteOptions, note: Note
) -> None:
    """Write an index map exactly, in the format that its suffix names."""
    format = index_map_format(output.path)
    exact = WriteOptions(compression=options.compression, plain=options.plain)
    format.load().write(output, indices, Metadata(axes=metadata.axes), exact, note)
