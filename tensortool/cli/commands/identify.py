"""`tensortool identify`."""

import shlex
from typing import TYPE_CHECKING, Any

import click

from tensortool.cli import options as shared
from tensortool.cli import results
from tensortool.cli.main import command
from tensortool.cli.messages import Reporter
from tensortool.core.resources import Resources
from tensortool.formats.format import ReadOptions
from tensortool.system.streams import STANDARD_STREAM

if TYPE_CHECKING:
    from tensortool.inspection.identify.search import Findings

RUNNERS_UP = 4

NOTHING_FITS = (
    "OUTPUT may also have been cropped off centre, flipped, sharpened, weighted by alpha, "
    "or saved as JPEG. If EXIF turns INPUT, try --ignore-orientation."
)


@command(
    "identify",
    examples=[
        ("Find out what made a thumbnail", "tensortool identify photo.png thumbnail.png"),
        ("Find a model's preprocessing", "tensortool identify photo.jpg pixel_values.npy"),
        (
            "Get the options for a script",
            "tensortool identify before.npy after.npy --layout NCHW --json |\n"
            "  jq -r '.matches[0].options'",
        ),
    ],
)
@click.argument("input_path", metavar="INPUT", type=shared.PATH)
@click.argument("output_path", metavar="OUTPUT", type=shared.PATH)
@shared.json
@shared.axis_choice
@shared.reading
@shared.threads
@shared.verbosity("Print no notes.")
def identify(input_path: str, output_path: str, as_json: bool, **options: Any) -> None:
    """Find the resize that turned one array into another.

    Tries the modes and options of every convention, with the size of OUTPUT and with scale
    factors that give it. OUTPUT may be a model's input: channels first, BGR, normalised, and
    cropped or padded. Prints the library call, and the upsample or prepare command that
    reproduces OUTPUT from INPUT. --layout and --slice are for INPUT.
    """
    from tensortool.execute.pipelines import read
    from tensortool.inspection.identify import identification
    from tensortool.inspection.operands import check_one_pipe, open_operand
    from tensortool.ops.operator import AxisOptions

    check_one_pipe(input_path, output_path)
    reporter = Reporter()
    reporter.announce_compiles()
    choice = shared.collect(AxisOptions, options)
    read_options = shared.collect(ReadOptions, options, copies_values=True)
    resources = shared.collect(Resources, options, note=reporter.note)
    with open_operand(output_path, read_options, AxisOptions(), reporter.note) as output:
        target, names = read(output.input, resources), output.spec.names
    with open_operand(input_path, read_options, AxisOptions(), reporter.note) as stored:
        input, words = identification.resized_part(
            stored, output.spec, read_options, choice, reporter.note
        )
        source = read(input, resources)
    found = identification.identify(source, input.spec, target, names, choice, resources.threads)
    found = found.with_options(words)
    if as_json:
        results.print_json(_as_document(found))
    else:
        _print_report(found, input_path, output_path)


def _as_document(found: "Findings") -> dict[str, Any]:
    matches = [
        {
            "command": explanation.command,
            "options": shlex.join(explanation.options),
            "call": explanation.call,
            "max_error": explanation.error.largest,
            "mean_error": explanation.error.mean,
            "non_finite_mismatches": explanation.error.non_finite_mismatches,
            "fits": explanation.fits,
        }
        for explanation in found.explanations
    ]
    return {
        "matches": matches,
        "indistinguishable": found.ties,
        "tolerance": found.tolerance,
        "very_close": found.is_very_close,
        "border": found.border,
        "far": found.is_far,
    }


def _print_report(found: "Findings", input_path: str, output_path: str) -> None:
    if found.is_far:
        click.echo(f"Nothing fits, or comes close. {NOTHING_FITS}")
        return
    shown = found.explanations[: found.ties + RUNNERS_UP]
    headings = ["", "max error", "mean error", "options"]
    rows = [
        [
            "*" if rank < found.ties else "",
            results.number(each.error.largest, 3)
            if not each.error.non_finite_mismatches
            else "NaN",
            results.number(each.error.mean, 3),
            results.command_line(each.options),
        ]
        for rank, each in enumerate(shown)
    ]
    results.print_table(headings, rows, numeric=headings[1:3])
    if calls := _calls(found):
        click.echo("\nIn the library's own words:\n  " + "\n  ".join(calls))
    click.echo(f"\n{_verdict(found)}")
    best, input = shown[0], _file_argument(input_path)
    output = ["-o", f"reproduced{_suffix(output_path)}"]
    click.echo(results.command_line(["tensortool", best.command, input, *best.options, *output]))


def _calls(found: "Findings") -> list[str]:
    """Give one call for each convention among the matches that fit, or for a near miss."""
    count = found.ties or int(found.is_very_close or found.border is not None)
    calls: dict[str, str] = {}
    for each in found.explanations[:count]:
        if each.call:
            calls.setdefault(each.options[each.options.index("--convention") + 1], each.call)
    return list(dict.fromkeys(calls.values()))


def _verdict(found: "Findings") -> str:
    if found.border:
        depth = "1 sample" if found.border == 1 else f"{found.border} samples"
        return f"Only the border differs, {depth} deep. This reproduces the rest of OUTPUT:"
    if found.is_very_close:
        return "Nothing fits, but this is very close, and far closer than the other modes:"
    if not found.ties:
        return f"Nothing fits. {NOTHING_FITS}\nThe closest is:"
    how = "to within rounding" if found.error.largest else "exactly"
    if found.ties == 1:
        return f"This reproduces OUTPUT {how}:"
    return (
        f"The {found.ties} marked * are indistinguishable on this data. "
        f"The first reproduces OUTPUT {how}:"
    )


def _file_argument(path: str) -> str:
    return f"./{path}" if path.startswith("-") and path != STANDARD_STREAM else path


def _suffix(output_path: str) -> str:
    from tensortool.formats.registry import NPY, format_of_suffix

    return (format_of_suffix(output_path) or NPY).suffixes[0]
