"""`--argmax` and `--palette-from`: from class scores to a label map, and its colours."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from tensortool.backends.devices import is_on_gpu
from tensortool.core.axes import Axis, Names, find_axis
from tensortool.core.boxes import Box, Shape
from tensortool.core.pipeline import Backend, Step, result_of
from tensortool.core.resources import Note, Resources
from tensortool.core.spec import Array, Arrays, ArraySpec, DType, Specs
from tensortool.errors import DTypeError, OptionError, ShapeError
from tensortool.ops.arguments import check_not_empty, entries
from tensortool.ops.arrays import dtype_of
from tensortool.ops.axis_options import AxisOptions
from tensortool.ops.chain import Chain
from tensortool.ops.holes import LowerHoles, lowest
from tensortool.ops.nodata import nodata_of
from tensortool.ops.pointwise import Pointwise, on_host
from tensortool.ops.regrid import Regrid
from tensortool.ops.resize import Resize
from tensortool.ops.slicing import Slice
from tensortool.plan.passes import plan_pool


class ToLabels(NamedTuple):
    """The `Operator` of a resize whose result is a label map."""

    resize: Resize | Regrid
    # The axis of the classes, if the input holds scores.
    argmax: Axis | None
    palette: bytes | None = None

    @property
    def _filter(self) -> Resize:
        return self.resize.resize if isinstance(self.resize, Regrid) else self.resize

    @property
    def keeps_labels(self) -> bool:
        return self.resize.keeps_labels

    def check(self) -> None:
        self.resize.check()
        if self.argmax is not None and (self._filter.labels or self._filter.premultiply_alpha):
            raise OptionError(
                "argmax takes scores, which are neither labels nor colours with alpha",
                hint="leave out --labels and --premultiply-alpha",
            )
        if self.argmax is None and not self.keeps_labels:
            raise OptionError(
                f"--palette-from colours labels, which mode {self._filter.mode} would blend",
                hint="add --labels, or --argmax for class scores",
            )

    def steps(self, spec: ArraySpec) -> tuple[Step, ...]:
        steps = self.resize.steps(spec) if self.argmax is None else self._classifying(spec)
        return steps if self.palette is None else (*steps, Paint(self.palette))

    def for_file(
        self, spec: ArraySpec, options: AxisOptions, size_from: ArraySpec | None, note: Note
    ) -> tuple[Self, Names | None]:
        resize, names = self.resize.for_file(spec, options, size_from, note)
        return self._replace(resize=resize), names

    def _classifying(self, spec: ArraySpec) -> tuple[Step, ...]:
        assert self.argmax is not None
        # A type that is asked for is that of the labels, and not of the scores.
        resize, rank = self._filter._replace(dtype=None), len(spec.shape)
        whole = self.resize._replace(resize=resize) if isinstance(self.resize, Regrid) else resize
        axis, steps = find_axis(self.argmax, rank, spec.names), whole.steps(spec)
        check_not_empty(spec.shape, [axis])
        (scores,) = result_of(steps, (spec,))
        is_chosen = whole is resize and axis in _resampled_axes(resize, spec)
        if is_chosen or scores.shape[axis] != spec.shape[axis]:
            raise ShapeError(
                f"axis {self.argmax} is resized, so it cannot hold the classes of argmax",
                hint="give the axis of the classes, or choose others to resize with --axes",
            )
        nodata = nodata_of(scores)
        lowering = () if nodata is None else (LowerHoles(nodata),)
        return (Chain((*steps, *lowering, Argmax(axis, spec.shape[axis], nodata is not None))),)


def _resampled_axes(resize: Resize, spec: ArraySpec) -> list[int]:
    """Leave out the axes that are only listed: as none, with a factor of 1, or by a convention."""
    if resize.own_axes is not None:
        return []
    axes = resize.choose_axes(len(spec.shape), resize.axes, spec.names)
    sizes, factors = (entries(given, len(axes)) for given in (resize.size, resize.scale_factor))
    is_listed = isinstance(resize.size, tuple)
    return [
        axis
        for axis, size, factor in zip(axes, sizes, factors, strict=True)
        if factor != 1 and not (is_listed and size is None)
    ]


@dataclass(frozen=True)
class Argmax(Step):
    """Replaces `count` scores along `axis` with the index of their first maximum, or first NaN."""

    axis: int
    count: int
    # Whether the lowest value is a hole. Where all scores are, the label is the type's greatest.
    has_holes: bool

    @property
    def dtype(self) -> DType:
        return np.min_scalar_type(self.count - 1 + self.has_holes)

    def result(self, specs: Specs) -> Specs:
        (labels,) = Slice.of([(self.axis, 0)], specs[0]).result(specs[:1])
        nodata = np.iinfo(self.dtype).max if self.has_holes else None
        # What the scores meant does not hold for labels, but where they lie does.
        bare = ArraySpec(labels.shape, self.dtype, labels.names, nodata=nodata)
        return (bare._replace(coordinates=labels.coordinates, storage=labels.storage),)

    def run(
        self, arrays: Arrays, backend: Backend, resources: Resources, out: Arrays | None = None
    ) -> Arrays:
        if is_on_gpu(arrays[0]):
            from tensortool.backends.cuda import pointwise

            hole = lowest(dtype_of(arrays[0])) if self.has_holes else None
            return pointwise.argmax(arrays[0], self.axis, self.dtype, hole)
        scores = on_host(arrays[0])
        pool = plan_pool(scores.shape, scores.dtype, {self.axis: 1}, with_indices=True)
        best, indices = (a.squeeze(self.axis) for a in pool.run((scores,), backend, resources))
        labels = indices.astype(self.dtype)
        # A pool points at the last NaN.
        if scores.dtype.kind == "f" and (is_nan := np.isnan(best)).any():
            labels[is_nan] = np.moveaxis(scores, self.axis, -1)[is_nan].argmax(axis=-1)
        if self.has_holes:
            labels[best == lowest(best.dtype)] = np.iinfo(self.dtype).max
        return (labels,)

    def crop(self, box: Box) -> tuple[Box, Step]:
        return (*box[: self.axis], slice(0, self.count), *box[self.axis :]), self

    def typical_input(self, block: Shape) -> Shape:
        return (*block[: self.axis], self.count, *block[self.axis :])


@dataclass(frozen=True)
class Paint(Pointwise):
    """Gives labels a palette, and the one byte each that indices into it have."""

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
