"""`tensortool info`."""

from typing import TYPE_CHECKING, Any

import click

from tensortool.cli import options as shared
from tensortool.cli import results
from tensortool.cli.main import FAILED, check_piped_input, command, option
from tensortool.cli.messages import Reporter
from tensortool.cli.results import NOTHING, number
from tensortool.core.axes import spell_names
from tensortool.core.resources import Resources
from tensortool.errors import OptionError, TensorToolError
from tensortool.formats.format import ReadOptions
from tensortool.system.streams import STANDARD_STREAM

if TYPE_CHECKING:
    from tensortool.inspection.info import Summary

HEADINGS = ("file", "format", "shape", "axes", "type", "min", "max", "mean", "NaN", "inf")


@command(
    "info",
    examples=[
        ("See what some files hold", "tensortool info weights.npy photo.jpg"),
        (
            "Look at the end of a pipeline",
            "tensortool unflatten weights.npy --dim 0 --sizes 14,14 |\n  tensortool info --preview",
        ),
        (
            "List the files that hold NaN",
            "tensortool info *.npy --json | jq -r '.[] | select(.nan_count > 0).file'",
        ),
    ],
)
@option("--preview", is_flag=True, group="Result", help="Draw each as a picture or a heat map.")
@shared.json
@option("-r", "--recursive", is_flag=True, group="Result", help="Go into subdirectories.")
@shared.axis_names
@shared.input_paths("paths", "[FILE]...")
@shared.reading
@shared.verbosity("Print no notes.")
def info(paths: tuple[str, ...], preview: bool, as_json: bool, **options: Any) -> None:
    """Show the shape, type and range of arrays and images.

    The range and the mean are of the finite values, or of complex ones' magnitudes. Each file of
    a directory gets a row, and so does each array of a stream, a .npz or safetensors file or a
    Zarr group. --preview draws the middle of any further axes, and may clip a few outliers.
    """
    from tensortool.batch.inputs import is_folder
    from tensortool.inspection.info import summarise_input
    from tensortool.inspection.operands import list_tree
    from tensortool.ops.operator import AxisOptions

    if preview and as_json:
        raise OptionError("--preview draws in the terminal, so it cannot go with --json")
    if not paths:
        check_piped_input()
    reporter, axes, room = Reporter(), shared.collect(AxisOptions, options), None
    reading = shared.collect(ReadOptions, options, copies_values=True, every_member=True)
    resources = shared.collect(Resources, options, note=reporter.note)
    if preview:
        from tensortool.cli.preview import most_pixels

        room = most_pixels(results.console())
    summaries: list[Summary] = []
    show = _print_preview if preview else summaries.append
    for given in paths or [STANDARD_STREAM]:
        found = [given]
        if given != STANDARD_STREAM and is_folder(given):
            found = [
                *list_tree(given, options["recursive"], reporter.note, reporter.error).values()
            ]
        for path in found:
            try:
                for summary in summarise_input(path, reading, axes, room, resources):
                    show(summary)
            except TensorToolError as error:
                reporter.error(error)
    if as_json:
        results.print_json([_as_document(summary) for summary in summaries])
    elif summaries:
        _print_table(summaries)
    click.get_current_context().exit(FAILED if reporter.errors else 0)


def _as_document(summary: "Summary") -> dict[str, Any]:
    statistics, spec = summary.statistics, summary.spec
    return {
        "file": summary.path,
        "key": summary.key,
        "format": summary.format,
        "shape": spec.shape,
        "axes": spec.names,
        "dtype": str(spec.dtype),
        "spacing": spec.spacing,
        "origin": spec.origin,
        "unit": spec.unit,
        "nodata": spec.nodata,
        "min": statistics.least,
        "max": statistics.greatest,
        "mean": statistics.mean,
        "nodata_count": statistics.nodata_count,
        "nan_count": statistics.nan_count,
        "inf_count": statistics.inf_count,
    }


def _print_table(summaries: list["Summary"]) -> None:
    has_infinities = any(summary.statistics.inf_count for summary in summaries)
    headings = HEADINGS if has_infinities else HEADINGS[:-1]
    rows = (_row(summary)[: len(headings)] for summary in summaries)
    results.print_table(headings, rows, numeric=HEADINGS[5:], folded=0)
    if placed := [summary for summary in summaries if any(_coordinate_cells(summary))]:
        click.echo()
        rows = ([_row(s)[0], *(cell or NOTHING for cell in _coordinate_cells(s))] for s in placed)
        results.print_table(("file", "spacing", "origin", "unit", "no-data"), rows, (), folded=0)


def _coordinate_cells(summary: "Summary") -> list[str]:
    """Write the spacing, origin, unit and no-data value. A picture's dpi is not worth a row."""
    spec = summary.spec
    nodata = "mask" * summary.has_mask if spec.nodata is None else f"{spec.nodata:.10g}"
    if not (spec.spacing and spec.origin and spec.coordinates) or spec.coordinates.is_resolution:
        return ["", "", "", nodata]
    spacing = ",".join(NOTHING if each is None else f"{each:.6g}" for each in spec.spacing)
    origin = ",".join(NOTHING if each is None else f"{each:.8g}" for each in spec.origin)
    return [spacing, origin, ",".join(dict.fromkeys(filter(None, spec.unit or ()))), nodata]


def _row(summary: "Summary") -> list[str]:
    statistics, spec = summary.statistics, summary.spec
    kind = "palette" if spec.palette is not None else spec.color
    spread = map(number, (statistics.least, statistics.greatest, statistics.mean))
    return [
        summary.path if summary.key is None else f"{summary.path}[{summary.key}]",
        f"{summary.format} ({kind})" if kind else f"{summary.format}",
        ",".join(map(str, summary.spec.shape)) or "()",
        spell_names(summary.spec.names) if summary.spec.names else NOTHING,
        str(summary.spec.dtype),
        *(f"|{text}|" if summary.spec.dtype.kind == "c" else text for text in spread),
        f"{statistics.nan_count:,}",
        f"{statistics.inf_count:,}",
    ]


def _print_preview(summary: "Summary") -> None:
    from tensortool.cli.preview import draw

    _print_table([summary])
    if summary.thumbnail is None:
        return
    draw(results.console(), summary.thumbnail.draw().tolist())
    plane = summary.thumbnail.plane
    if any(
        at is not None and length > 1 for at, length in zip(plane, summary.spec.shape, strict=True)
    ):
        click.echo(f"showing [{', '.join(':' if at is None else str(at) for at in plane)}]")
