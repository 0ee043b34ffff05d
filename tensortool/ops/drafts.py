"""Starting a shrink from a smaller copy of its input: a stored level, or a JPEG's draft."""

import math
from collections.abc import Iterable

from tensortool.core.boxes import Shape
from tensortool.core.coordinates import Placement, is_located
from tensortool.core.pipeline import Draft, Step
from tensortool.core.spec import ArraySpec
from tensortool.ops.sizes import Target, Targets
from tensortool.steps.shape import Stretch

_JPEG_DIVISORS = (8, 4, 2)
# A JPEG's draft is still shrunk by at least this much, so that the filter decides the look.
_JPEG_MARGIN = 2
# A level that is coarser than the result by this share still serves: lengths are rounded.
_STEP_TOLERANCE = 0.01


def from_draft(
    spec: ArraySpec,
    targets: dict[int, Target],
    levels: Iterable[Draft] | None,
    can_place: bool,
    keeps_factors: bool,
) -> tuple[Draft | None, tuple[Step, ...], ArraySpec, Targets]:
    """Choose a draft. Return it with its first steps, their result, and the targets on that.

    `can_place` says whether the resize can put its samples anywhere, and `keeps_factors` whether
    it spaces them by a scale factor, and not by the lengths.
    """
    if levels is None:
        draft = _jpeg_draft(spec.shape, targets)
        on_draft = tuple([Target(target.length) for target in targets.values()])
    else:
        is_spaced = can_place and keeps_factors and is_located(spec.coordinates)
        wanted = {a: to if is_spaced else to._replace(factor=None) for a, to in targets.items()}
        draft, on_draft = _coarsest_level(spec, wanted, levels, can_place)
    if draft is None:
        return None, (), spec, tuple(targets.values())
    # An expanded palette has added an axis.
    stretch = Stretch(draft.shape + spec.shape[len(draft.shape) :], draft.placements)
    return draft, (stretch,), stretch.result((spec,))[0], on_draft


def _jpeg_draft(shape: Shape, targets: dict[int, Target]) -> Draft | None:
    """Choose how small to decode. The sides are rounded to the nearest, and halves upwards."""
    new = {axis: target.length for axis, target in targets.items()}
    room = min(old // max(_JPEG_MARGIN * new.get(n, old), 1) for n, old in enumerate(shape[:2]))
    if not (divisor := next((each for each in _JPEG_DIVISORS if each <= room), 0)):
        return None
    height, width = ((length + divisor // 2) // divisor for length in shape[:2])
    placements = Placement(shape[0] / height), Placement(shape[1] / width)
    return Draft(divisor, (height, width), placements)


def _coarsest_level(
    spec: ArraySpec, targets: dict[int, Target], levels: Iterable[Draft], can_place: bool
) -> tuple[Draft | None, Targets]:
    """Choose the smallest level that is as fine as the targets, and give them in its samples.

    Unless the resize `can_place` its samples anywhere, a level must span just what they do.
    """
    from tensortool.ops.grids import SAMPLE_TOLERANCE, outputs_inside

    wanted = {
        axis: to.placement
        or Placement(1 / to.factor if to.factor else spec.shape[axis] / max(to.length, 1))
        for axis, to in targets.items()
    }
    is_covered = all(
        len(outputs_inside(to._replace(placement=wanted[axis]), spec.shape[axis])) == to.length
        for axis, to in targets.items()
    )
    for level in sorted(levels, key=lambda each: math.prod(each.shape)):
        own = dict(enumerate(level.placements))
        shrunk = [axis for axis in own if level.shape[axis] != spec.shape[axis]]
        if not all(
            axis in wanted and own[axis].step <= wanted[axis].step * (1 + _STEP_TOLERANCE)
            for axis in shrunk
        ):
            continue
        placed, spans_level = [], True
        for axis, to in targets.items():
            (step, shift), (own_step, own_shift) = wanted[axis], own.get(axis, Placement())
            place = Placement(step / own_step, (shift - own_shift) / own_step)
            length = level.shape[axis] if axis in shrunk else spec.shape[axis]
            gaps = abs(place.shift), abs(place.shift + place.step * to.length - length)
            spans_level &= max(gaps) < SAMPLE_TOLERANCE and to.placement is None
            # A level may end a little short of the input. Its edge then repeats.
            covered = range(to.length) if is_covered else None
            placed.append(to._replace(factor=None, placement=place, covered=covered))
        if spans_level:
            return level, tuple([Target(to.length) for to in placed])
        if can_place:
            return level, tuple(placed)
    return None, ()
