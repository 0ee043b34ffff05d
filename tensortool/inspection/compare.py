"""How two arrays of one shape differ, gathered in one pass."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from tensortool.core import boxes
from tensortool.core.boxes import Box, Shape
from tensortool.core.nodata import is_missing
from tensortool.core.pipeline import Access, Input, Pipeline, view
from tensortool.core.resources import Resources, check_memory
from tensortool.core.spec import Array, Arrays, ArraySpec, nodata_of
from tensortool.errors import DTypeError
from tensortool.execute.pipelines import read, scan
from tensortool.formats.format import WriteOptions
from tensortool.formats.registry import output_format
from tensortool.formats.write import write_array
from tensortool.inspection.pictures import project
from tensortool.inspection.statistics import BLOCK_LENGTH, NUMERIC_KINDS, Statistics, distance
from tensortool.steps.nodata import without_mask
from tensortool.steps.values import white
from tensortool.system.output import Output

# Beyond these, no other order of two differing arrays is tried.
_MOST_REARRANGED_BYTES, _MOST_REARRANGED_AXES = 256 << 20, 5


class Tolerance(NamedTuple):
    """Values differ when `|a - b| > atol + rtol * |b|`, as in `numpy.isclose`."""

    atol: float = 0.0
    rtol: float = 0.0


class Worst(NamedTuple):
    """The largest difference: its size, its index and the two values."""

    error: float
    position: tuple[int, ...]
    a: Any
    b: Any


class Comparison:
    """Counts and measures the differences between two inputs of one shape.

    NaN equals NaN. A NaN beside a number differs, and has no part in the errors. No-data counts as
    NaN, unless the other array has the very same value there.
    """

    def __init__(self, a: Input, b: Input, tolerance: Tolerance) -> None:
        self._pipeline = Pipeline((a, b))
        self._tolerance = tolerance
        self._shape, self._names = a.spec.shape, a.spec.names or b.spec.names
        self._dtypes = {(without_mask(spec) or spec).dtype for spec in (a.spec, b.spec)}
        self._bits = a.spec.bits, b.spec.bits
        self.is_numeric = all(dtype.kind in NUMERIC_KINDS for dtype in self._dtypes)
        self.size = math.prod(self._shape)
        self.differing = 0
        self.nan_mismatches = 0
        self.first_nan_mismatch: tuple[int, ...] | None = None
        self.worst: Worst | None = None
        self._measured = 0
        self._mean_share = 0.0
        self._norm = 0.0
        self._nodata = nodata_of(a.spec), nodata_of(b.spec)
        self._reference = Statistics(self._nodata[1])
        self._errors: Array | None = None

    def keep_errors(self, max_memory: int) -> None:
        """Have `run` hold on to every error, for `draw`."""
        if not self.is_numeric:
            raise DTypeError("only differences between numbers can be drawn")
        dtype = np.dtype(np.float32 if all(d.itemsize <= 4 for d in self._dtypes) else np.float64)
        check_memory("the difference", self.size * dtype.itemsize, max_memory)
        self._errors = np.zeros(self._shape, dtype)

    def run(self, resources: Resources) -> None:
        scan(self._pipeline, self._add, resources)

    @property
    def max_error(self) -> float | None:
        return self.worst.error if self.worst else 0 if self._measured else None

    @property
    def mean_error(self) -> float | None:
        return self._mean_share * (self.size / self._measured) if self._measured else None

    @property
    def peak(self) -> float:
        """The PSNR's peak: white for an image of 8 to 16 bits, or else the range of B."""
        return self._range_of_type() or self._reference.span

    @property
    def psnr(self) -> float | None:
        if not self._measured or (self._norm and not self.peak):
            return None
        if not self._norm:
            return math.inf
        decades = math.log10(self.peak) - math.log10(self._norm) + math.log10(self._measured) / 2
        return 20 * decades

    def draw(self, output: Output, resources: Resources) -> None:
        """Write the errors: as a heat map to an image, as they are to an array."""
        assert self._errors is not None
        errors, names, options = self._errors, self._names, WriteOptions()
        if not output_format(output.path, None).load().abilities.arrays:
            errors, names = project(errors, names), ("H", "W")
            top = float(errors.max(initial=0, where=np.isfinite(errors)))
            options = WriteOptions(normalize=(0, top or 1), colormap="inferno")
        write_array(
            output, errors, ArraySpec(errors.shape, errors.dtype, names), options, resources
        )

    def _range_of_type(self) -> int | None:
        dtype, *others = self._dtypes
        is_image = not others and dtype.kind == "u" and dtype.itemsize <= 2
        return white(dtype, self._bits[1] or self._bits[0]) if is_image else None

    def _add(self, box: Box, arrays: Arrays) -> None:
        for block in boxes.cover(box, boxes.block_of(boxes.box_shape(box), BLOCK_LENGTH)):
            a, b = (view(array, boxes.relative(block, box)).ravel() for array in arrays)
            with np.errstate(over="ignore", invalid="ignore"):
                if self.is_numeric:
                    self._add_numbers(block, a, b)
                else:
                    self._add_others(a, b)

    def _add_others(self, a: Array, b: Array) -> None:
        try:
            unequal = np.not_equal(a, b) if a.dtype.kind != "V" else a != b
        except TypeError as error:
            raise DTypeError(f"{a.dtype} cannot be compared with {b.dtype}") from error
        # NaT, and records that hold NaN, are unequal even to themselves.
        if a.dtype == b.dtype:
            unequal &= a.view(f"V{a.itemsize}") != b.view(f"V{b.itemsize}")
        self.differing += int(np.count_nonzero(unequal))

    def _add_numbers(self, block: Box, a: Array, b: Array) -> None:
        if not self._range_of_type():
            self._reference.add(b)
        if self._nodata == (None, None) and a.dtype == b.dtype and np.array_equal(a, b):
            self._measured += a.size
            return
        errors = distance(a, b)
        not_in_a, not_in_b = map(is_missing, (a, b), self._nodata)
        missing = not_in_a | not_in_b
        errors[missing] = 0
        self._measured += a.size - int(np.count_nonzero(missing))
        if errors.any():
            self._add_errors(block, errors, a, b)
        if missing.any():
            mismatched = (not_in_a != not_in_b) & (a != b)
            count = int(np.count_nonzero(mismatched))
            if count:
                first = _locate(block, int(mismatched.argmax()))
                self.first_nan_mismatch = min(first, self.first_nan_mismatch or first)
            self.nan_mismatches += count
            self.differing += count
            errors = np.where(mismatched, np.inf, errors)
        if self._errors is not None:
            self._errors[block] = errors.reshape(boxes.box_shape(block))

    def _add_errors(self, block: Box, errors: Array, a: Array, b: Array) -> None:
        atol, rtol = self._tolerance
        allowed = atol + rtol * np.abs(b.astype(np.result_type(b, np.float64))) if rtol else atol
        self.differing += int(np.count_nonzero((errors > allowed) | np.isinf(errors)))
        at = int(errors.argmax())
        largest = float(errors[at]) if errors.dtype.kind == "f" else int(errors[at])
        position = _locate(block, at)
        # Of equal errors the first counts, in whatever order the blocks come.
        if self.worst is None or (-largest, position) < (-self.worst.error, self.worst.position):
            self.worst = Worst(largest, position, a[at], b[at])
        # Relative to the largest, neither sums nor squares overflow.
        unit = 2.0 ** (math.frexp(largest)[1] - 1)
        relative = errors.astype(np.float64, copy=False) / unit
        self._mean_share += float(relative.sum()) / self.size * unit
        self._norm = math.hypot(self._norm, math.sqrt(np.square(relative).sum()) * unit)


def _locate(block: Box, at: int) -> Shape:
    """Turn a place in a block's C order into an index of the arrays."""
    within = boxes.unravel(at, boxes.box_shape(block))
    return tuple(side.start + offset for side, offset in zip(block, within, strict=True))


def rearrangement(a: Input, b: Input, tolerance: Tolerance, resources: Resources) -> str | None:
    """Say which order of its axes or its channels would make B the same as A, if any would."""
    shape, other = a.spec.shape, b.spec.shape
    lengths = [n for n in shape if n != 1]
    can_reread = all(each.source.access is not Access.FORWARD for each in (a, b))
    fits = a.spec.nbytes + b.spec.nbytes <= min(_MOST_REARRANGED_BYTES, resources.max_memory // 4)
    are_numbers = {a.spec.dtype.kind, b.spec.dtype.kind} <= set(NUMERIC_KINDS)
    axes = [axis for axis, n in enumerate(other) if n != 1]
    are_alike = a.spec.size > 0 and sorted(lengths) == sorted(other[axis] for axis in axes)
    if not (
        can_reread and fits and are_numbers and are_alike and len(axes) <= _MOST_REARRANGED_AXES
    ):
        return None
    wanted, found = read(a, resources).squeeze(), read(b, resources).squeeze()
    sample = tuple(slice(None, None, max(n // 8, 1)) for n in lengths)

    def are_close(first: Array, second: Array) -> bool:
        return np.allclose(first, second, tolerance.rtol, tolerance.atol, equal_nan=True)

    # As it is, and with each axis that may be RGB or RGBA as BGR or BGRA.
    swaps = [(axis, [2, 1, 0, 3][:n]) for axis, n in enumerate(lengths) if n in (3, 4)]
    for order, swap in itertools.product(itertools.permutations(range(len(axes))), [None, *swaps]):
        if (turned := found.transpose(order)).shape != wanted.shape:
            continue
        parts = ((wanted[part], turned[part]) for part in (sample, ...))
        if all(are_close(x, y.take(swap[1], swap[0]) if swap else y) for x, y in parts):
            moved = ",".join(str(axes[axis]) for axis in order)
            changes = [f"B's axes in the order {moved}"] if list(order) != sorted(order) else []
            changes += ["B's red and blue swapped"] if swap else []
            return f"they are the same with {' and '.join(changes) or 'axes of length 1 left out'}"
    return None
