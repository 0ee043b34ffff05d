"""Reading the colours that `--palette-from` names."""

from tensortool.errors import FormatError
from tensortool.formats.failures import input_name, naming_file_in_errors
from tensortool.formats.options import ReadOptions
from tensortool.formats.reading import first_specs


def read_palette(path: str) -> bytes:
    with naming_file_in_errors(f"--palette-from {input_name(path)}"):
        (spec,) = first_specs(path, ReadOptions(palette="keep"), 1)
        if spec.palette is None:
            raise FormatError("it has no palette", hint="give a mask that is stored as indices")
    return spec.palette
