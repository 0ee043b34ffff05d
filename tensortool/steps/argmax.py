"""`--argmax` and `--palette-from`: from class scores to a label map, and its colours."""

from dataclasses import dataclass

import numpy as np

from tensortool.backends.devices import dtype_of, gpu_steps
from tensortool.core.arguments import check_not_empty
from tensortool.core.axes import Axis, find_axis
from tensortool.core.boxes import Box, Shape
from tensortool.core.nodata import holds, nodata_of
from tensortool.core.pipeline import Backend, Step, result_of
from tensortool.core.resources import Note, Resources
from tensortool.core.spec import Array, Arrays, ArraySpec, DType, Specs
from tensortool.errors import DTypeError, ShapeError
from tensortool.plan.passes import plan_pool
from tensortool.steps.chain import Chain
from tensortool.steps.nodata import LowerHoles, lowest
from tensortool.steps.shape import Slice
from tensortool.steps.values import NumPyStep, Pointwise, conversion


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
    lowering = () if nodata is None else (LowerHoles(nodata),)
    argmax = Argmax(axis, count, nodata is not None)
    chain = Chain((*resizing, *lowering, argmax))
    if dtype is None:
        return (chain,)
    if not holds(dtype, argmax.greatest):
        raise DTypeError(
            f"{dtype} cannot tell {count} classes{' and holes' * argmax.has_holes} apart",
            hint=f"leave the type out, which gives {argmax.dtype}",
        )
    return chain, *conversion(argmax.dtype, dtype, chain.result((spec,))[0].nodata)


@dataclass(frozen=True)
class Argmax(NumPyStep):
    """Replaces `count` scores along `axis` with the index of their first maximum, or first NaN."""

    axis: int
    count: int
    # Whether the lowest value is a hole. Where all scores are, the label is the type's greatest.
    has_holes: bool

    @property
    def greatest(self) -> int:
        """The least that the labels' type must hold."""
        return self.count - 1 + self.has_holes

    @property
    def dtype(self) -> DType:
        return np.min_scalar_type(self.greatest)

    def result(self, specs: Specs) -> Specs:
        (labels,) = Slice.of([(self.axis, 0)], specs[0]).result(specs[:1])
        nodata = np.iinfo(self.dtype).max if self.has_holes else None
        # What the scores meant does not hold for labels, but where they lie does.
        bare = ArraySpec(labels.shape, self.dtype, labels.names, nodata=nodata)
        return (bare._replace(coordinates=labels.coordinates, storage=labels.storage),)

    def run_on_gpu(self, arrays: Arrays, backend: Backend) -> Arrays:
        hole = lowest(dtype_of(arrays[0])) if self.has_holes else None
        return gpu_steps().argmax(arrays[0], self.axis, self.dtype, hole)

    def run_on_host(self, arrays: Arrays, backend: Backend, resources: Resources) -> Arrays:
        scores = arrays[0]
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
