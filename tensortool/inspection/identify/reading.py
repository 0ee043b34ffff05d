"""The part of INPUT that was resized, and the options with which a command reads just that."""

from tensortool.core.pipeline import Input
from tensortool.core.resources import Note
from tensortool.core.spec import ArraySpec
from tensortool.formats.failures import naming_file_in_errors
from tensortool.formats.images.palette import ExpandPalette
from tensortool.formats.options import ReadOptions
from tensortool.inspection.identify.candidates import spell_layout
from tensortool.inspection.operands import Operand
from tensortool.ops.axis_options import AxisOptions
from tensortool.ops.slicing import Index


def resized_part(
    stored: Operand, target: ArraySpec, reading: ReadOptions, choice: AxisOptions, note: Note
) -> tuple[Input, list[str]]:
    """Settle the palette, and then apply --layout and --slice, which may name its channels."""
    input, spec = stored.input, stored.spec
    if spec.palette is not None and reading.palette is None:
        # Left to itself, upsample would go by the mode, whatever OUTPUT holds.
        dropped = sum(isinstance(index, int) for _, index in choice.slice or ())
        expands = len(target.shape) > len(spec.shape) - dropped
        reading = reading._replace(palette="expand" if expands else "keep")
        if expands:
            input = input.then(ExpandPalette.of(spec.palette, len(spec.shape)))
    with naming_file_in_errors(stored.name):
        input = input.then(*choice.reading_steps(input.spec))
    words = _axis_words(choice) + _reading_words(reading)
    if spec.nodata is not None:
        note("no-data is taken for an ordinary value, as the libraries take it")
    if spec.nodata is not None or reading.nodata is not None:
        words += ["--nodata", "none"]
    return input, words


def _axis_words(choice: AxisOptions) -> list[str]:
    words = [] if choice.layout is None else ["--layout", spell_layout(choice.layout)]
    if choice.slice:
        words += [
            "--slice",
            ",".join(f"{axis}={_spell_index(index)}" for axis, index in choice.slice),
        ]
    return words


def _reading_words(reading: ReadOptions) -> list[str]:
    words = []
    for name in ("key", "frame", "palette"):
        if (value := getattr(reading, name)) is not None:
            words += [f"--{name}", str(value)]
    words += ["--ignore-orientation"] * reading.ignore_orientation
    return words + ["--lenient"] * reading.lenient


def _spell_index(index: Index) -> str:
    if isinstance(index, int):
        return str(index)
    return ":".join("" if bound is None else str(bound) for bound in index).removesuffix(":")
