"""One pass over one tile: how its dimensions make up the rows and runs that kernels take."""

from typing import NamedTuple

from tensortool.backends.cpu.lower.passes import LoweredPass
from tensortool.backends.cpu.lower.tiling import Cuts
from tensortool.backends.cpu.records import AXIS, LOOP, ROWS, RUN
from tensortool.core.boxes import Shape
from tensortool.core.spec import DType


class Buffer(NamedTuple):
    """A tile as it is before or after a pass."""

    cuts: list[Cuts]
    strides: Shape
    dtype: DType
    index_dtype: DType | None

    @property
    def index_size(self) -> int:
        return 0 if self.index_dtype is None else self.index_dtype.itemsize

    @property
    def element_size(self) -> int:
        return self.dtype.itemsize + self.index_size

    def has_packed(self, axis: int, run: int) -> bool:
        return self.strides[axis] == run or self.cuts[axis].most == 1


class TilePass(NamedTuple):
    """All that the choice of a pass's kernel depends on."""

    lowered: LoweredPass
    source: Buffer
    target: Buffer
    work: DType
    roles: list[int]
    # The innermost of those that make up the rows.
    row_dimension: int
    # The most rows, and the shortest run, of any tile.
    rows: int
    run: int
    # Whether all tiles have that run, with no gap between the runs of a row.
    is_packed: bool

    @classmethod
    def of(cls, lowered: LoweredPass, source: Buffer, target: Buffer, work: DType) -> "TilePass":
        axis = lowered.dimension
        roles = _roles(axis, source, target)
        row_dimension, rows, run, longest_run = 0, 1, 1, 1
        for dimension, cut in enumerate(target.cuts):
            if roles[dimension] == ROWS:
                row_dimension, rows = dimension, rows * cut.most
            elif roles[dimension] == RUN:
                run, longest_run = run * cut.least, longest_run * cut.most
        is_packed = (
            run == longest_run and source.has_packed(axis, run) and target.has_packed(axis, run)
        )
        return cls(lowered, source, target, work, roles, row_dimension, rows, run, is_packed)


def _roles(axis: int, source: Buffer, target: Buffer) -> list[int]:
    """Make the run, and then the rows, of as many dimensions as lie evenly in both buffers."""
    cuts = target.cuts
    roles = [LOOP] * len(cuts)
    roles[axis] = AXIS

    def continues(outer: int) -> bool:
        inner = outer + 1
        return (
            cuts[inner].least == cuts[inner].most
            and source.strides[outer] == source.strides[inner] * cuts[inner].most
            and target.strides[outer] == target.strides[inner] * cuts[inner].most
        )

    def claim(role: int, innermost: int) -> None:
        roles[innermost] = role
        for dimension in range(innermost - 1, -1, -1):
            if roles[dimension] != LOOP or not continues(dimension):
                break
            roles[dimension] = role

    if roles[-1] == LOOP and source.strides[-1] == target.strides[-1] == 1:
        claim(RUN, len(roles) - 1)
    if free := [d for d, role in enumerate(roles) if role == LOOP and cuts[d].most > 1]:
        claim(ROWS, max([d for d in free if d < axis] or free))
    return roles
