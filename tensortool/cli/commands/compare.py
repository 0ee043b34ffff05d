"""`tensortool compare`."""

import contextlib
import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from tensortool.cli import options as shared
from tensortool.cli import parameters, results
from tensortool.cli.main import command, option
from tensortool.cli.messages import Reporter
from tensortool.cli.results import number
from tensortool.core.resources import Note, Resources
from tensortool.errors import OptionError, TensorToolError
from tensortool.formats.format import ReadOptions
from tensortool.formats.registry import output_format
from tensortool.system.output import Output
from tensortool.system.streams import STANDARD_STREAM

if TYPE_CHECKING:
    from tensortool.inspection.compare import Comparison
    from tensortool.inspection.operands import Operand

DIFFERENT = 1
TROUBLE = 2


_tolerance = functools.partial(
    option, type=parameters.tolerance, default="0", metavar="X", group="Tolerance"
)


@command(
    "compare",
    examples=[
        (
            "Check a port against its reference",
            "tensortool compare ours.npy theirs.npy --atol 1e-5",
        ),
        ("Compare two sets of results", "tensortool compare ours/ theirs/ --atol 1"),
        ("See where two pictures differ", "tensortool compare a.png b.png --diff where.png"),
        (
            "Check a result without saving it",
            "tensortool upsample photo.png --size 224 --mode area |\n"
            "  tensortool compare - small.png",
        ),
    ],
    failure_status=TROUBLE,
)
@click.argument("path_a", metavar="A", type=shared.PATH)
@click.argument("path_b", metavar="B", type=shared.PATH)
@_tolerance("--atol", help="The absolute tolerance. By default 0.")
@_tolerance("--rtol", help="The tolerance relative to B, which is added to that. By default 0.")
@option(
    "--diff",
    type=shared.PATH,
    metavar="FILE",
    group="Result",
    help="Draw abs(A-B) as a heat map, or save it as .npy.",
)
@shared.json
@option(
    "-r",
    "--recursive/--no-recursive",
    default=True,
    group="Result",
    help="Go into subdirectories. By default on.",
)
@shared.axis_names
@shared.reading
@shared.verbosity("Print no table and no notes; the exit status answers.")
def compare(path_a: str, path_b: str, diff: str | None, as_json: bool, **options: Any) -> None:
    """Report how two arrays or images differ.

    Compares values, whatever their types and file formats; NaN equals NaN. Either input may be -
    for standard input. Of two directories, the files are paired by name. Exits as cmp does: 0 if
    they are the same, 1 if not, 2 on trouble.
    """
    from tensortool.batch.inputs import is_folder

    if any(path != STANDARD_STREAM and is_folder(path) for path in (path_a, path_b)):
        if not (is_folder(path_a) and is_folder(path_b)):
            raise OptionError(f"only one of {path_a} and {path_b} is a directory")
        if diff is not None:
            raise OptionError("--diff draws one pair, so it takes two files")
        click.get_current_context().exit(_compare_trees(path_a, path_b, as_json, options))
    pair = _compare_files(path_a, path_b, diff, options, Reporter().note)
    if as_json:
        results.print_json(_as_document(pair))
    elif not options["quiet"]:
        _print_report(pair)
    click.get_current_context().exit(0 if pair.is_same else DIFFERENT)


class _Pair(NamedTuple):
    """Two inputs, and how they differ."""

    a: "Operand"
    b: "Operand"
    # None if their shapes differ.
    comparison: "Comparison | None"

    @property
    def is_same(self) -> bool:
        return self.comparison is not None and not self.comparison.differing


def _compare_files(
    path_a: str, path_b: str, diff: str | None, options: shared.Options, note: Note
) -> _Pair:
    from tensortool.inspection.compare import Comparison, Tolerance, rearrangement
    from tensortool.inspection.operands import check_one_pipe, open_operand
    from tensortool.ops import grids
    from tensortool.ops.operator import AxisOptions

    check_one_pipe(path_a, path_b)
    reading = shared.collect(ReadOptions, options, copies_values=True, applies_mask=True)
    choice = shared.collect(AxisOptions, options)
    resources, comparison = shared.collect(Resources, options, note=note), None
    with contextlib.nullcontext() if diff is None else _open_diff(diff, path_a, path_b) as output:
        with (
            open_operand(path_a, reading, choice, note) as a,
            open_operand(path_b, reading, choice, note) as b,
        ):
            if difference := grids.difference(a.spec, b.spec):
                note(f"the two lie on different grids: {difference}")
            if a.spec.palette != b.spec.palette:
                note("palette indices are compared; --palette expand compares the colours")
            tolerance = shared.collect(Tolerance, options)
            if a.spec.shape == b.spec.shape:
                comparison = Comparison(a.input, b.input, tolerance)
                if output is not None:
                    comparison.keep_errors(reading.max_memory)
                comparison.run(resources)
            explains = not (options["quiet"] or _Pair(a, b, comparison).is_same)
            if explains and (order := rearrangement(a.input, b.input, tolerance, resources)):
                note(order)
        if output is not None and comparison is not None:
            comparison.draw(output, resources)
            output.commit()
        elif output is not None:
            note(f"{diff} is not written, because the shapes differ")
    return _Pair(a, b, comparison)


def _compare_trees(root_a: str, root_b: str, as_json: bool, options: shared.Options) -> int:
    """Compare the files of equal names in two directories, sum up, and return the exit status."""
    from tensortool.inspection.operands import list_tree, pair_trees

    reporter = Reporter()
    trees = (
        list_tree(root, options["recursive"], reporter.note, reporter.error)
        for root in (root_a, root_b)
    )
    paired, only_a, only_b = pair_trees(*trees)
    # The pairs themselves are not kept, since they may hold their arrays.
    documents, rows = list[dict[str, Any]](), []
    for name, (path_a, path_b) in paired.items():
        try:
            pair = _compare_files(path_a, path_b, None, options, reporter.note)
        except TensorToolError as error:
            reporter.error(error)
            continue
        documents.append({"name": name} | _as_document(pair))
        rows += [] if pair.is_same else [(name, _difference(pair))]
    errors = reporter.errors
    counts = {
        "same": len(documents) - len(rows),
        "different": len(rows),
        "only in A": len(only_a),
        "only in B": len(only_b),
        "failed": len(errors),
    }
    status = TROUBLE if errors else DIFFERENT if rows or only_a or only_b else 0
    if as_json:
        lists = {"pairs": documents, "only_in_a": only_a, "only_in_b": only_b, "errors": errors}
        results.print_json({"same": status == 0} | lists)
    elif not options["quiet"]:
        rows += [(name, "only in A") for name in only_a] + [(name, "only in B") for name in only_b]
        if measured := [each for each in documents if each.get("max_error")]:
            worst = max(measured, key=lambda each: each["max_error"])
            rows.append(("largest error", f"{number(worst['max_error'])} in {worst['name']}"))
        total = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
        results.print_table(None, [*rows, ("result", total)])
    return status


def _difference(pair: _Pair) -> str:
    a, b, comparison = pair
    if comparison is None:
        return f"different shapes, {a.spec.shape} and {b.spec.shape}"
    extent = f", by up to {number(comparison.max_error)}" if comparison.max_error else ""
    return f"{comparison.differing:,} of {comparison.size:,} differ{extent}"


def _open_diff(path: str, *inputs: str) -> Output:
    from tensortool.batch.claims import Replacing, claim_outputs
    from tensortool.batch.job import Files, OutputKind

    if path == STANDARD_STREAM:
        raise OptionError("--diff needs a file, because the report goes to standard output")
    reads = [Files(input, STANDARD_STREAM) for input in inputs]
    claim_outputs(reads, Replacing(), OutputKind.FILE, logs=[path])
    return output_format(path, None).load().open_output(path)


def _as_document(pair: _Pair) -> dict[str, Any]:
    a, b, comparison = pair
    document = {"same": pair.is_same} | {
        key: {"file": operand.name, "shape": operand.spec.shape, "dtype": str(operand.spec.dtype)}
        for key, operand in {"a": a, "b": b}.items()
    }
    if comparison is None:
        return document
    return document | {
        "count": comparison.size,
        "differing": comparison.differing,
        "nan_mismatches": comparison.nan_mismatches,
        "max_error": comparison.max_error,
        "mean_error": comparison.mean_error,
        "worst_index": comparison.worst and comparison.worst.position,
        "psnr": comparison.psnr,
        "psnr_peak": comparison.peak,
    }


def _print_report(pair: _Pair) -> None:
    a, b, comparison = pair
    rows = [
        ("shape", _one_or_both(a.spec.shape, b.spec.shape)),
        ("type", _one_or_both(a.spec.dtype, b.spec.dtype)),
    ]
    if comparison is None:
        rows.append(("result", "different shapes"))
    else:
        differing, size = comparison.differing, comparison.size
        share = f" ({number(100 * differing / size, 3)}%)" if differing else ""
        rows.append(("differing", f"{differing:,} of {size:,}{share}"))
        rows += _error_rows(comparison) if comparison.is_numeric else []
        same = "same within the tolerance" if comparison.worst else "same"
        rows.append(("result", "different" if differing else same))
    results.print_table(None, rows)


def _error_rows(comparison: "Comparison") -> list[tuple[str, str]]:
    where = ""
    if worst := comparison.worst:
        where = f" at {list(worst.position)}, where A is {worst.a!s} and B is {worst.b!s}"
    psnr = number(comparison.psnr, 4)
    if comparison.psnr is not None and comparison.worst:
        psnr += f" dB, for a peak of {number(comparison.peak)}"
    mismatches = f"{comparison.nan_mismatches:,}"
    if comparison.first_nan_mismatch is not None:
        mismatches += f", the first at {list(comparison.first_nan_mismatch)}"
    return [
        ("NaN mismatches", mismatches),
        ("largest error", number(comparison.max_error) + where),
        ("mean error", number(comparison.mean_error)),
        ("PSNR", psnr),
    ]


def _one_or_both(a: object, b: object) -> str:
    return str(a) if a == b else f"{a} and {b}"
