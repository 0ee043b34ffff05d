"""Which `upsample` command turns one array into another."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tensortool.core.axes import MOST_AXES, Names
from tensortool.core.boxes import Shape
from tensortool.core.spec import Array, ArraySpec, DType
from tensortool.errors import ShapeError
from tensortool.formats.images import palette
from tensortool.inspection.identify.candidates import Candidate
from tensortool.inspection.identify.search import count_ties, search
from tensortool.inspection.identify.trial import Error, Trial
from tensortool.ops import arguments
from tensortool.ops.axis_options import AxisOptions
from tensortool.ops.resize import Resize
from tensortool.ops.slicing import Index


class Explanation(NamedTuple):
    # The arguments of `upsample`, apart from its files.
    options: list[str]
    error: Error
    fits: bool


class Identification(NamedTuple):
    # Best first.
    explanations: list[Explanation]
    # How many of the first fit equally well. 0 when nothing fits.
    ties: int
    tolerance: float

    def with_options(self, words: list[str]) -> "Identification":
        longer = [each._replace(options=each.options + words) for each in self.explanations]
        return self._replace(explanations=longer)


def in_colour(indices: Array, spec: ArraySpec) -> tuple[Array, Names | None]:
    """Expand a palette image that has been read already, since a pipe cannot be read again."""
    assert spec.palette is not None
    return palette.expand(indices, spec.palette), spec.names and (*spec.names, "C")


def identify(
    source: Array, target: Array, choice: AxisOptions, names: Names | None, threads: int | None
) -> Identification:
    for array in (source, target):
        arguments.numeric(array.dtype)
        if not array.size:
            raise ShapeError(f"an array of shape {array.shape} has no values to go by")
    results = []
    for axes in _axis_readings(source.shape, target.shape, choice, names):
        for dtype in _result_types(source, target):
            trial = Trial(source, target, axes, dtype, threads)
            matches = search(trial)
            explanations = [
                Explanation(
                    _options(candidate, trial, source, choice, names), error, trial.fits(error)
                )
                for candidate, error in matches
            ]
            results.append(
                Identification(explanations, count_ties(trial, matches), trial.tolerance)
            )
            if results[-1].ties and (dtype.kind == "f" or not matches[0].error.largest):
                return results[-1]
    return min(results, key=lambda result: (not result.ties, result.explanations[0].error))


def _result_types(source: Array, target: Array) -> Iterator[DType]:
    yield target.dtype
    # Whole numbers in a float array may have been resized first and converted afterwards.
    is_converted = source.dtype.kind in "iu" and target.dtype.kind == "f"
    if is_converted and np.array_equal(target, np.rint(target)):
        yield source.dtype


def _axis_readings(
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
        readings = [Resize.of(1).choose_axes(len(in_shape), choice.axes, names)]
    else:
        usual = (_chosen_axes(Resize.of((1,) * n), in_shape, choice, names) for n in (2, 3, 1))
        covering = [axes for axes in usual if axes and set(changed) <= set(axes)]
        readings = covering[:1] or ([changed] if changed else [(len(in_shape) - 1,)])
        if len(readings[0]) == 1 and len(in_shape) > 1:
            # PyTorch rounds 8-bit values in another way when it is given two axes.
            (axis,) = readings[0]
            readings += [(a, a + 1) for a in (axis - 1, axis) if 0 <= a < len(in_shape) - 1]
        elif changed and changed != readings[0]:
            readings.append(changed)
    if len(readings[0]) > MOST_AXES or not set(changed) <= set(readings[0]):
        raise ShapeError(
            f"shapes {in_shape} and {out_shape} differ along axes {', '.join(map(str, changed))}",
            hint="at most three can be resized, and --axes must name them all",
        )
    return readings


def _chosen_axes(
    resize: Resize, shape: Shape, choice: AxisOptions, names: Names | None
) -> tuple[int, ...] | None:
    """Return the axes that `upsample` would take without --axes, or None if it would refuse."""
    with contextlib.suppress(ShapeError):
        return choice._replace(axes=None).choose(resize, shape, names, lambda text: None)[0]
    return None


def _options(
    candidate: Candidate, trial: Trial, source: Array, choice: AxisOptions, names: Names | None
) -> list[str]:
    words = candidate.size_options(trial.size) + candidate.filter_options(len(trial.size))
    if choice.layout is not None:
        letters = all(len(name) == 1 and name.isupper() for name in choice.layout)
        words += ["--layout", ("" if letters else ",").join(choice.layout)]
    if choice.slice:
        words += ["--slice", ",".join(f"{axis}={_spelt(index)}" for axis, index in choice.slice)]
    # The size of a single axis is written as a lone number, which upsample takes for all axes.
    written = Resize.of(trial.size if len(trial.size) > 1 else 1, mode=words[3])
    if _chosen_axes(written, source.shape, choice, names) != trial.axes:
        words += ["--axes", ",".join(map(str, trial.axes))]
    if trial.dtype != source.dtype:
        words += ["--dtype", str(trial.dtype)]
    return words


def _spelt(index: Index) -> str:
    if isinstance(index, int):
        return str(index)
    return ":".join("" if bound is None else str(bound) for bound in index).removesuffix(":")
