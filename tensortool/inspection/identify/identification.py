"""Which `upsample` or `prepare` command turns one array into another."""

import contextlib
import functools
from collections.abc import Callable, Iterator

import numpy as np

from tensortool.core import arguments
from tensortool.core.axes import MOST_AXES, Names, choose_axes
from tensortool.core.boxes import Shape
from tensortool.core.pipeline import Input
from tensortool.core.resources import Note, ignore
from tensortool.core.spec import Array, ArraySpec, DType
from tensortool.errors import ShapeError, naming_file_in_errors
from tensortool.formats.format import ReadOptions
from tensortool.inspection.identify.candidates import Candidate, spell_layout, spell_numbers
from tensortool.inspection.identify.model_input import Pair, search_model_input
from tensortool.inspection.identify.search import (
    Findings,
    Match,
    Ranking,
    is_far_below,
    search_factors,
    search_sizes,
)
from tensortool.inspection.identify.trial import Trial
from tensortool.inspection.operands import Operand
from tensortool.ops.operator import AxisOptions, Context
from tensortool.ops.resize import Resize
from tensortool.steps.color import ExpandPalette
from tensortool.steps.shape import Index


def resized_part(
    stored: Operand, target: ArraySpec, reading: ReadOptions, choice: AxisOptions, note: Note
) -> tuple[Input, list[str]]:
    """Return the part of INPUT that was resized, and the options that select it.

    A palette is expanded first, since --layout and --slice may name the channels that it gives.
    """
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


def identify(
    source: Array,
    spec: ArraySpec,
    target: Array,
    target_names: Names | None,
    choice: AxisOptions,
    threads: int | None,
) -> Findings:
    """Find the `upsample` or `prepare` commands that best turn `source` into `target`.

    The quickest and likeliest searches come first.
    """
    for array in (source, target):
        arguments.numeric(array.dtype)
        if not array.size:
            raise ShapeError(f"an array of shape {array.shape} has no values to go by")
    pair = None if choice.axes else Pair.of(source, spec, target, target_names, threads)
    try:
        axis_sets = _possible_axes(source.shape, target.shape, choice, spec.names)
    except ShapeError:
        if pair is None:
            raise
        return search_model_input(pair).findings()
    trials = [
        Trial(source, target, axes, dtype, threads)
        for axes in axis_sets
        for dtype in _result_types(source, target)
    ]

    def resized(search: Callable[[Trial], list[Match]]) -> Ranking:
        return _best_resize(trials, search, functools.partial(_options, spec))

    if pair is not None and pair.moves_channels:
        # The shapes could also be a volume's, but only a fit would make that believable.
        prepared = search_model_input(pair)
        is_volume = not prepared.fits and (volume := resized(search_sizes)).fits
        return (volume if is_volume else prepared).findings()
    if (sized := resized(search_sizes)).is_exact:
        return sized.findings()
    if pair is None or sized.fits:
        return resized(search_factors).findings()
    prepared = search_model_input(pair, sized.trial.estimate(sized.nearest.candidate).mean)
    if prepared.fits:
        return prepared.findings()
    plain = resized(search_factors)
    # A scale, an offset and a crop can always be bent a little closer.
    is_prepared = not plain.fits and is_far_below(prepared.nearest.error, plain.nearest.error)
    return (prepared if is_prepared else plain).findings()


def _best_resize(
    trials: list[Trial],
    search: Callable[[Trial], list[Match]],
    options: Callable[[Trial, Candidate], list[str]],
) -> Ranking:
    """Search each trial in turn, and return the first exact ranking or else the best."""
    rankings = []
    for trial in trials:
        ranking = Ranking(trial, search(trial), "upsample", functools.partial(options, trial))
        if ranking.is_exact:
            return ranking
        rankings.append(ranking)
    return min(rankings, key=lambda ranking: (not ranking.fits, ranking.error))


def _result_types(source: Array, target: Array) -> Iterator[DType]:
    """Yield the types in which the resize may have given its result."""
    yield target.dtype
    # Whole numbers in a float array may have been resized first and converted afterwards.
    is_converted = source.dtype.kind in "iu" and target.dtype.kind == "f"
    if is_converted and np.array_equal(target, np.rint(target)):
        yield source.dtype


def _possible_axes(
    in_shape: Shape, out_shape: Shape, choice: AxisOptions, names: Names | None
) -> list[tuple[int, ...]]:
    """Return the sets of axes to try. One that kept its length may still have been resized."""
    if len(in_shape) != len(out_shape) or not in_shape:
        raise ShapeError(
            f"no resize turns shape {in_shape} into {out_shape}",
            hint="both need the same number of axes, in the same order",
        )
    changed = tuple(axis for axis, length in enumerate(in_shape) if length != out_shape[axis])
    if choice.axes is not None:
        axis_sets = [choose_axes(len(in_shape), choice.axes, names, None, 1)]
    else:
        usual = (_chosen_axes(Resize.of((1,) * n), in_shape, names) for n in (2, 3, 1))
        covering = [axes for axes in usual if axes and set(changed) <= set(axes)]
        axis_sets = covering[:1] or ([changed] if changed else [(len(in_shape) - 1,)])
        if len(axis_sets[0]) == 1 and len(in_shape) > 1:
            # PyTorch rounds 8-bit values in another way when it is given two axes.
            (axis,) = axis_sets[0]
            axis_sets += [(a, a + 1) for a in (axis - 1, axis) if 0 <= a < len(in_shape) - 1]
        elif changed and changed != axis_sets[0]:
            axis_sets.append(changed)
    if len(axis_sets[0]) > MOST_AXES or not set(changed) <= set(axis_sets[0]):
        raise ShapeError(
            f"shapes {in_shape} and {out_shape} differ along axes {', '.join(map(str, changed))}",
            hint="at most three can be resized, and --axes must name them all",
        )
    return axis_sets


def _chosen_axes(resize: Resize, shape: Shape, names: Names | None) -> tuple[int, ...] | None:
    """Return the axes that `upsample` would take without --axes, or None if it would refuse."""
    with contextlib.suppress(ShapeError):
        spec = ArraySpec(shape, np.dtype(float), names)
        return resize.choose_axes(spec, Context(is_command=True), ignore)[1]
    return None


def _options(spec: ArraySpec, trial: Trial, candidate: Candidate) -> list[str]:
    """Write a candidate as the options of `upsample`."""
    size = trial.size
    words = candidate.size_options(size) + candidate.filter_options(len(size))
    # The size of a single axis is written as a lone number, which upsample takes for all axes.
    written = Resize.of(size if len(size) > 1 else 1, mode=candidate.how.mode_for(len(size)))
    if _chosen_axes(written, spec.shape, spec.names) != trial.axes:
        words += ["--axes", spell_numbers(trial.axes)]
    if trial.dtype != spec.dtype:
        words += ["--dtype", str(trial.dtype)]
    return words


def _axis_words(choice: AxisOptions) -> list[str]:
    words = [] if choice.layout is None else ["--layout", spell_layout(choice.layout)]
    if choice.slice:
        slices = (f"{axis}={_spell_index(index)}" for axis, index in choice.slice)
        words += ["--slice", ",".join(slices)]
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
