"""--draft: taking a smaller picture from its decoder, and resizing that to the same result."""

import functools
from dataclasses import dataclass

from tensortool.core.coordinates import Placement
from tensortool.core.pipeline import Backend, Input, Pipeline, Step, result_of
from tensortool.core.resources import Note, Resources
from tensortool.core.spec import Arrays, ArraySpec, Specs
from tensortool.ops.operator import Bound, Operator
from tensortool.ops.prepare import Prepare
from tensortool.ops.resize import Resize

# What JPEG's decoder can do quickly.
_DIVISORS = (8, 4, 2)
# The resize still shrinks by at least this much, so that its filter decides the look.
_MARGIN = 2


@dataclass(frozen=True)
class _Stretch(Step):
    """Lays a draft over the extent of the whole picture. Only coordinates change."""

    ratios: tuple[float, ...]

    def result(self, specs: Specs) -> Specs:
        placements = dict(enumerate(map(Placement, self.ratios)))
        return tuple([spec.moved(placements) for spec in specs])

    def run(
        self, arrays: Arrays, backend: Backend, resources: Resources, out: Arrays | None = None
    ) -> Arrays:
        return arrays


def drafted(input: Input, bound: Bound, note: Note) -> Pipeline | None:
    """Return the job's pipeline from a draft of the input, if one can serve."""
    if input.draft is None:
        return None
    operator = bound.operator
    resize = operator.resize if isinstance(operator, Prepare) else operator
    if not isinstance(resize, Resize) or _gives_labels(resize) or bound.reading:
        note("--draft has no effect here: it is for a plain resize of a whole picture")
        return None
    spec = bound.spec
    (result,) = result_of(resize.steps(spec), (spec,))
    room = min(spec.shape[axis] // max(_MARGIN * result.shape[axis], 1) for axis in (0, 1))
    if room < _DIVISORS[-1]:
        return None
    draft = input.draft(next(divisor for divisor in _DIVISORS if divisor <= room))
    return Pipeline((draft,), _steps(operator, resize, spec, draft.spec, result))


def _gives_labels(resize: Resize) -> bool:
    return resize.labels or resize.argmax is not None


@functools.lru_cache(maxsize=256)
def _steps(
    operator: Operator, resize: Resize, whole: ArraySpec, draft: ArraySpec, result: ArraySpec
) -> tuple[Step, ...]:
    axes = resize.choose_axes(len(whole.shape), resize.axes, whole.names)
    to_size = resize._replace(
        size=tuple([result.shape[axis] for axis in axes]),
        axes=axes,
        scale_factor=None,
        recompute_scale_factor=False,
        short_side=None,
        long_side=None,
    )
    operator = operator._replace(resize=to_size) if isinstance(operator, Prepare) else to_size
    stretch = _Stretch((whole.shape[0] / draft.shape[0], whole.shape[1] / draft.shape[1]))
    return stretch, *operator.steps(*stretch.result((draft,)))
