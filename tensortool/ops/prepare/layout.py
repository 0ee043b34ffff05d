"""A model's layout may have a batch axis that a picture lacks, or lack a grey picture's channel."""

from tensortool.core.axes import Names
from tensortool.core.pipeline import Step, result_of
from tensortool.core.spec import ArraySpec
from tensortool.ops.reshape import Reshape
from tensortool.ops.slicing import Slice


def own_order(layout: Names, spec: ArraySpec) -> Names:
    """Put the picture's own axes in the layout's order."""
    order = tuple([name for name in layout if name != "N" or name in (spec.names or ())])
    return (*order, "C") if _drops_channel(layout, spec) else order


def lone_axis_steps(layout: Names, spec: ArraySpec) -> tuple[Step, ...]:
    """Return the steps from that order to the layout, which drop or add an axis of length 1."""
    steps: tuple[Step, ...] = (Slice.of([("C", 0)], spec),) if _drops_channel(layout, spec) else ()
    if "N" not in layout or spec.axis_named("N") is not None:
        return steps
    at, (spec,) = layout.index("N"), result_of(steps, (spec,))
    return *steps, Reshape.of(spec, range(at, at), (1,), ("N",))


def _drops_channel(layout: Names, spec: ArraySpec) -> bool:
    axis = spec.axis_named("C")
    return "C" not in layout and axis is not None and spec.shape[axis] == 1
