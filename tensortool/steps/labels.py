"""Label maps, whose numbers must not be blended: resizing them, and making them of class scores."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from tensortool.backends.devices import dtype_of, gpu_steps
from tensortool.core.arguments import check_not_empty, numeric
from tensortool.core.axes import MOST_CHANNELS, Axis, find_axis
from tensortool.core.boxes import Box, Shape, with_entry
from tensortool.core.nodata import is_valid, nodata_in
from tensortool.core.pipeline import Backend, Step, result_of
from tensortool.core.resources import Note, Resources
from tensortool.core.spec import Array, Arrays, ArraySpec, DType, Specs, holds, nodata_of
from tensortool.errors import DTypeError, ShapeError
from tensortool.plan.centres import plan_centres
from tensortool.plan.passes import Arithmetic, Plan, Vote, plan_pool
from tensortool.steps.composite import Chain
from tensortool.steps.nodata import LowerNodata, lowest
from tensortool.steps.shape import Slice
from tensortool.steps.values import Annotate, NumPyStep, Pointwise, conversion, convert

T = TypeVar("T")

# In bytes. A wider pixel is not voted on, but picked from under each centre.
_WIDEST_LABEL = 8
# Plans the resize at hand for a type, in its own mode or in another if its convention has that.
Planner = Callable[[DType, str | None], Plan]


def whole_labels(spec: ArraySpec, dtype: DType | None) -> tuple[Step, ...]:
    """Return the steps that make whole numbers of labels, which are to become `dtype`."""
    steps = () if spec.bits is None else (ForgetDepth(),)
    if spec.dtype.kind != "f" or dtype is None or dtype.kind == "f":
        return steps
    # Many NIfTI files keep labels as floats. Room to spare lets one too large be seen.
    wide = np.dtype(np.int32 if dtype.itemsize < 4 else np.int64)
    return *steps, *conversion(spec.dtype, wide, spec.nodata)


def label_steps(
    spec: ArraySpec, plan: Planner, dtype: DType | None, whole_pixels: bool
) -> tuple[Step, ...]:
    """Return the steps that resize labels, for a result that is to become `dtype`.

    With `whole_pixels`, a colour or a float is a label too.
    """
    if spec.dtype.kind == "f" and not (whole_pixels or spec.is_labels):
        raise DTypeError(
            f"labels are integers or bool, but these values are {spec.dtype}",
            hint="round them with an integer --dtype; --argmax makes labels of class scores",
        )
    choice, nodata = _choice(spec, plan, whole_pixels), nodata_of(spec)
    if dtype is None or dtype == spec.dtype:
        return (choice,)
    # A wider type comes at once, since a fill may need it.
    wider = dtype if np.can_cast(spec.dtype, dtype) else spec.dtype
    return choice, CheckLabels.of(spec, dtype), *conversion(spec.dtype, wider, nodata)


@dataclass(frozen=True)
class ForgetDepth(Annotate):
    """Drops a picture's bit depth from its spec, so that no output scales the labels."""

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return spec._replace(bits=None)


@dataclass(frozen=True)
class ForgetLabels(Annotate):
    """Overrules a file that declares labels, so that its values can be blended."""

    def describe(self, spec: ArraySpec) -> ArraySpec:
        return spec._replace(is_labels=False)


@dataclass(frozen=True)
class CheckLabels(Pointwise):
    """Refuses labels that `dtype` would saturate or round, which makes one label of several."""

    dtype: DType
    nodata: float | None
    # The no-data value after the conversion, unless a mask stands in for it.
    new_nodata: float | None

    @classmethod
    def of(cls, spec: ArraySpec, dtype: DType) -> "CheckLabels":
        nodata = nodata_of(spec)
        return cls(dtype, nodata, None if spec.storage.masked_dtype else nodata_in(dtype, nodata))

    def apply(self, values: Array, note: Note) -> Array:
        labels = values if self.nodata is None else values[is_valid(values, self.nodata)]
        kept = convert(labels, self.dtype)
        # Infinity would come back as the greatest integer, which may be the label.
        if (lost := (convert(kept, labels.dtype) != labels) | np.isinf(kept)).any():
            raise DTypeError(
                f"label {labels[lost][0]} cannot be kept in {self.dtype}",
                hint="choose a wider type, or leave the type out",
            )
        if self.new_nodata is not None and (labels == self.new_nodata).any():
            raise DTypeError(
                f"label {self.new_nodata} cannot be kept in {self.dtype}, where it marks the holes",
                hint="choose a type that holds the no-data value, or leave the type out",
            )
        return values

    def working_bytes(self, block: Shape) -> int:
        return 3 * 8 * math.prod(block)


def _choice(spec: ArraySpec, plan: Planner, whole_pixels: bool) -> Step:
    """Return the step that chooses each output's label: a pick for nearest modes, or a vote."""
    dtype = numeric(spec.dtype)
    # In float32, rounding would decide the ties.
    filter = plan(np.dtype(np.float64), None)
    if filter.arithmetic is Arithmetic.PICK:
        return plan(dtype, None)
    # Only `area` may give an empty result.
    guide = plan(dtype, "nearest-exact") if filter.out_bytes else filter
    centres = plan_centres(filter, guide if guide.arithmetic is Arithmetic.PICK else filter, dtype)
    if not filter.passes:
        return centres
    nodata, axis = nodata_of(spec), _color_axis(spec, filter) if whole_pixels else None
    if axis is None and dtype.kind != "f":
        filter = filter._replace(in_dtype=dtype, out_dtype=dtype)
        return Vote(filter, centres, None if nodata is None else int(nodata))
    channels = 1 if axis is None else spec.shape[axis]
    if channels * dtype.itemsize > _WIDEST_LABEL:
        return centres
    return PixelVote.of(filter, centres, axis, channels, nodata)


def _color_axis(spec: ArraySpec, filter: Plan) -> int | None:
    """Return the axis of a picture's channels. Those of a microscope each have their own labels."""
    axis = spec.axis_named("C")
    if axis is None or axis in filter.samplers or spec.storage.flavor:
        return None
    return axis if 1 < spec.shape[axis] <= MOST_CHANNELS else None


@dataclass(frozen=True)
class PixelVote(NumPyStep):
    """A vote among colours or floats: the bits of each pixel stand as one integer."""

    vote: Vote
    dtype: DType
    # Of the channels, which the vote sees as one. None if there are none to join.
    axis: int | None
    channels: int

    @classmethod
    def of(
        cls, filter: Plan, centres: Plan, axis: int | None, channels: int, nodata: float | None
    ) -> "PixelVote":
        dtype = centres.in_dtype
        key = np.min_scalar_type((1 << 8 * dtype.itemsize * channels) - 1)
        shape = filter.in_shape if axis is None else with_entry(filter.in_shape, axis, 1)
        filter = filter._replace(in_shape=shape, in_dtype=key, out_dtype=key)
        centres = centres._replace(in_shape=shape, in_dtype=key, work_dtype=key, out_dtype=key)
        hole = None if nodata is None else _joined(np.full(channels, nodata, dtype), 0, key).item()
        return cls(Vote(filter, centres, hole), dtype, axis, channels)

    def result(self, specs: Specs) -> Specs:
        (keys,) = self.vote.result(specs)
        return (keys._replace(shape=self._with(keys.shape, self.channels), dtype=self.dtype),)

    def run_on_host(self, arrays: Arrays, backend: Backend, resources: Resources) -> Arrays:
        (values,), key = arrays, self.vote.filter.in_dtype
        keys = values.view(key) if self.axis is None else _joined(values, self.axis, key)
        (winners,) = self.vote.run((keys,), backend, resources)
        if self.axis is not None:
            size = self.dtype.itemsize
            parts = [(winners >> 8 * size * n).astype(f"u{size}") for n in range(self.channels)]
            winners = np.concatenate(parts, self.axis)
        return (winners.view(self.dtype),)

    def run_on_gpu(self, arrays: Arrays, backend: Backend) -> Arrays:
        raise DTypeError(
            "a vote among colours or floats is held only on the host, and the array is on a GPU",
            hint="give each label an integer, or use mode nearest-exact",
        )

    def covering(self, box: Box) -> Box:
        return self._with(box, slice(0, self.channels))

    def crop(self, box: Box) -> tuple[Box, Step]:
        inputs, vote = self.vote.crop(self._with(box, slice(0, 1)))
        return self.covering(inputs), replace(self, vote=vote)

    def transposed(self, order: list[int]) -> Step:
        axis = None if self.axis is None else order.index(self.axis)
        return replace(self, vote=self.vote.transposed(order), axis=axis)

    def typical_input(self, block: Shape) -> Shape:
        return self._with(self.vote.typical_input(block), self.channels)

    def working_bytes(self, block: Shape) -> int:
        pixels = (math.prod(self.typical_input(block)) + math.prod(block)) // self.channels
        return self.vote.working_bytes(block) + 2 * pixels * self.vote.filter.in_dtype.itemsize

    def _with(self, per_axis: tuple[T, ...], entry: T) -> tuple[T, ...]:
        return per_axis if self.axis is None else with_entry(per_axis, self.axis, entry)


def _joined(values: Array, axis: int, key: DType) -> Array:
    """Put the bits of each pixel's channels side by side, in an axis of length 1."""
    keys, *others = np.split(values.view(f"u{values.itemsize}"), values.shape[axis], axis)
    keys = keys.astype(key)
    for number, channel in enumerate(others, 1):
        keys |= np.left_shift(channel, 8 * values.itemsize * number, dtype=key)
    return keys


def argmax_steps(
    spec: ArraySpec,
    resizing: tuple[Step, ...],
    resized: list[int],
    classes: Axis,
    dtype: DType | None,
) -> tuple[Step, ...]:
    """Return the steps from scores to labels of `dtype`, given those that resize the scores."""
    axis = find_axis(classes, len(spec.shape), spec.names)
    check_not_empty(spec.shape, [axis])
    (scores,), count = result_of(resizing, (spec,)), spec.shape[axis]
    if axis in resized or scores.shape[axis] != count:
        raise ShapeError(
            f"axis {classes} is resized, so it cannot hold the classes of argmax",
            hint="give the axis of the classes, or choose others to resize with --axes",
        )
    nodata = nodata_of(scores)
    lowering = () if nodata is None else (LowerNodata(nodata),)
    argmax = Argmax(axis, count, nodata is not None)
    chain = Chain((*resizing, *lowering, argmax))
    if dtype is None:
        return (chain,)
    if not holds(dtype, argmax.greatest):
        raise DTypeError(
            f"{dtype} cannot tell {count} classes{' and holes' * argmax.has_nodata} apart",
            hint=f"leave the type out, which gives {argmax.dtype}",
        )
    return chain, *conversion(argmax.dtype, dtype, chain.result((spec,))[0].nodata)


@dataclass(frozen=True)
class Argmax(NumPyStep):
    """Replaces `count` scores along `axis` with the index of their first maximum, or first NaN."""

    axis: int
    count: int
    # Whether the lowest value is a hole. Where all scores are, the label is the type's greatest.
    has_nodata: bool

    @property
    def greatest(self) -> int:
        """The greatest value that the labels' type must hold."""
        return self.count - 1 + self.has_nodata

    @property
    def dtype(self) -> DType:
        return np.min_scalar_type(self.greatest)

    def result(self, specs: Specs) -> Specs:
        (labels,) = Slice.of([(self.axis, 0)], specs[0]).result(specs[:1])
        nodata = np.iinfo(self.dtype).max if self.has_nodata else None
        # What the scores meant does not hold for labels, but where they lie does.
        bare = ArraySpec(labels.shape, self.dtype, labels.names, nodata=nodata)
        bare = bare.leaving_out(*labels.left_out, *filter(None, (f.title for f in labels.fields)))
        return (bare._replace(coordinates=labels.coordinates, storage=labels.storage),)

    def run_on_gpu(self, arrays: Arrays, backend: Backend) -> Arrays:
        nodata = lowest(dtype_of(arrays[0])) if self.has_nodata else None
        return gpu_steps().argmax(arrays[0], self.axis, self.dtype, nodata)

    def run_on_host(self, arrays: Arrays, backend: Backend, resources: Resources) -> Arrays:
        scores = arrays[0]
        pool = plan_pool(scores.shape, scores.dtype, {self.axis: 1}, with_indices=True)
        best, indices = (a.squeeze(self.axis) for a in pool.run((scores,), backend, resources))
        labels = indices.astype(self.dtype)
        # A pool points at the last NaN.
        if scores.dtype.kind == "f" and (is_nan := np.isnan(best)).any():
            labels[is_nan] = np.moveaxis(scores, self.axis, -1)[is_nan].argmax(axis=-1)
        if self.has_nodata:
            labels[best == lowest(best.dtype)] = np.iinfo(self.dtype).max
        return (labels,)

    def crop(self, box: Box) -> tuple[Box, Step]:
        return (*box[: self.axis], slice(0, self.count), *box[self.axis :]), self

    def typical_input(self, block: Shape) -> Shape:
        return (*block[: self.axis], self.count, *block[self.axis :])


@dataclass(frozen=True)
class Paint(Pointwise):
    """Gives labels a palette, and converts them to the type of its indices."""

    palette: bytes

    def describe(self, spec: ArraySpec) -> ArraySpec:
        if spec.dtype.kind not in "biu":
            raise DTypeError(
                f"--palette-from colours labels, but these values are {spec.dtype}",
                hint="--argmax makes labels of class scores",
            )
        dtype = np.dtype(np.uint8 if self._colors <= 256 else np.uint16)
        return spec._replace(dtype=dtype, palette=self.palette, bits=None, color=None)

    def apply(self, values: Array, note: Note) -> Array:
        dtype = self.describe(ArraySpec((), values.dtype)).dtype
        low, high = int(values.min(initial=0)), int(values.max(initial=0))
        if low < 0 or high > np.iinfo(dtype).max:
            raise DTypeError(
                f"label {low or high} cannot be an index into a palette of {self._colors} colours",
                hint="leave out --palette-from",
            )
        if high >= self._colors:
            note(f"the palette has only {self._colors} colours, so higher labels are black")
        return values.astype(dtype, copy=False)

    @property
    def _colors(self) -> int:
        return len(self.palette) // 4
