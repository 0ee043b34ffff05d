"""`tensortool identify`."""

import shlex
from typing import TYPE_CHECKING, Any

import click

from tensortool.cli.command import command
from tensortool.cli.display import results
from tensortool.cli.display.messages import Reporter
from tensortool.cli.options import shared as options
from tensortool.core.resources import Resources
from tensortool.formats.options import STANDARD_STREAM, ReadOptions

if TYPE_CHECKING:
    from tensortool.inspection.identify.identification import Identification

RUNNERS_UP = 4

NOTHING_FITS = (
    "OUTPUT may also have been cropped, transposed, sharpened, normalised, weighted by alpha, "
    "or saved as JPEG."
)


@command(
    "identify",
    examples=[
        ("Find out what made a thumbnail", "tensortool identify photo.png thumbnail.png"),
        (
            "Get the options for a script",
            "tensortool identify before.npy after.npy --layout NCHW --json |\n"
            "  jq -r '.matches[0].options'",
        ),
    ],
)
@click.argument("input_path", metavar="INPUT", type=options.PATH)
@click.argument("output_path", metavar="OUTPUT", type=options.PATH)
@options.json
@options.axis_choice
@options.reading
@options.threads
@options.verbosity("Print no notes.")
def identify(input_path: str, output_path: str, as_json: bool, **shared: Any) -> None:
    """Find the resize that turned one array into another.

    Tries the modes and options of PyTorch, Pillow, OpenCV and ONNX, with the size of OUTPUT and
    with scale factors that give it. Ranks them by error, and prints the command that
    reproduces OUTPUT from INPUT.
    """
    from tensortool.core.pipeline import result_of
    from tensortool.execute.run import read
    from tensortool.inspection.identify import identification
    from tensortool.inspection.operands import check_one_pipe, open_operand
    from tensortool.ops.axis_options import AxisOptions

    check_one_pipe(input_path, output_path)
    reporter = Reporter()
    reporter.announce_compiles()
    choice = options.collect(AxisOptions, shared)
    reading = options.collect(ReadOptions, shared, keeps_labels=True)
    resources = options.collect(Resources, shared, note=reporter.note)
    # --slice picks the part of INPUT that was resized.
    with open_operand(output_path, reading, AxisOptions(), reporter.note) as output:
        target = read(output.input, resources)
    with open_operand(
        input_path, reading, choice if choice.slice else AxisOptions(), reporter.note
    ) as input:
        source, spec, names = read(input.input, resources), input.spec, input.spec.names
    if spec.palette is not None and reading.palette is None:
        # Left to itself, upsample would go by the mode, whatever OUTPUT holds.
        reading = reading._replace(palette="expand" if target.ndim > source.ndim else "keep")
        if reading.palette == "expand":
            source, names = identification.in_colour(source, spec)
    if not choice.slice:
        spec = spec._replace(shape=source.shape, names=names)
        names = result_of(choice.reading_steps(spec), (spec,))[0].names
    found = identification.identify(source, target, choice, names, resources.threads)
    found = found.with_options(_reading_options(reading))
    if as_json:
        results.print_json(_as_document(found))
    else:
        _print_report(found, input_path, output_path)


def _as_document(found: "Identification") -> dict[str, Any]:
    matches = [
        {
            "options": shlex.join(explanation.options),
            "max_error": explanation.error.largest,
            "mean_error": explanation.error.mean,
            "non_finite_mismatches": explanation.error.non_finite_mismatches,
            "fits": explanation.fits,
        }
        for explanation in found.explanations
    ]
    return {"matches": matches, "indistinguishable": found.ties, "tolerance": found.tolerance}


def _print_report(found: "Identification", input_path: str, output_path: str) -> None:
    shown = found.explanations[: found.ties + RUNNERS_UP]
    headings = ["", "max error", "mean error", "options"]
    rows = [
        [
            "*" if rank < found.ties else "",
            results.number(error.largest, 3) if not error.non_finite_mismatches else "NaN",
            results.number(error.mean, 3),
            results.command_line(words),
        ]
        for rank, (words, error, _) in enumerate(shown)
    ]
    results.print_table(headings, rows, numeric=headings[1:3])
    click.echo(f"\n{_verdict(found)}")
    output = ["-o", f"reproduced{_suffix(output_path)}"]
    input = _file_argument(input_path)
    click.echo(results.command_line(["tensortool", "upsample", input, *shown[0].options, *output]))


def _verdict(found: "Identification") -> str:
    if not found.ties:
        return f"Nothing fits. {NOTHING_FITS}\nThe closest is:"
    how = "to within rounding" if found.explanations[0].error.largest else "exactly"
    if found.ties == 1:
        return f"This reproduces OUTPUT {how}:"
    return (
        f"The {found.ties} marked * are indistinguishable on this data. "
        f"The first reproduces OUTPUT {how}:"
    )


def _file_argument(path: str) -> str:
    return f"./{path}" if path.startswith("-") and path != STANDARD_STREAM else path


def _reading_options(reading: ReadOptions) -> list[str]:
    words = []
    for name in ("key", "frame", "palette"):
        if (value := getattr(reading, name)) is not None:
            words += [f"--{name}", str(value)]
    return words + ["--ignore-orientation"] * reading.ignore_orientation


def _suffix(output_path: str) -> str:
    from tensortool.formats.registry import NPY, format_of_suffix

    return (format_of_suffix(output_path) or NPY).suffixes[0]
