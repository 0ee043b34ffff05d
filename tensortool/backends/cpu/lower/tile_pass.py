"""One pass over one tile: how its dimensions make up the rows and runs that kernels take."""

from collections.abc import Callable
from typing import NamedTuple

from tensortool.backends.cpu.lower.passes import LoweredPass
from tensortool.backends.cpu.lower.tables import OwnTable
from tensortool.backends.cpu.lower.tiling import Cuts
from tensortool.backends.cpu.records import AXIS, LOOP, ROWS, RUN
from tensortool.core.boxes import Shape
from tensortool.core.spec import DType


class KernelChoice(NamedTuple):
    """A kernel for a pass. With no table or strips, it must suit all that `precedents` takes
    to be of the same kind."""

    kernel: int
    # For a transposed pass: outputs at a time, and the elements of its two buffers.
    strip_outputs: int = 0
    strip_elements: tuple[int, int] = (0, 0)
    table: OwnTable | None = None
    # Makes that table for another pass of the kind, or finds that it cannot.
    rebuild: "Callable[[TilePass], OwnTable | None] | None" = None


class Buffer(NamedTuple):
    """A tile as it is before or after a pass."""

    cuts: list[Cuts]
    strides: Shape
    dtype: DType
    index_dtype: DType | None = None
    index_size: int = 0

    @property
    def element_size(self) -> int:
        return self.dtype.itemsize + self.index_size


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
    # A pass down the rows that is made on the way, from `source`.
    down: LoweredPass | None = None

    @classmethod
    def of(cls, lowered: LoweredPass, source: Buffer, target: Buffer, work: DType) -> "TilePass":
        """Make the run, and then the rows, of as many dimensions as lie evenly in both buffers."""
        axis, cuts, read, written = lowered.dimension, target.cuts, source.strides, target.strides
        roles = [LOOP] * len(cuts)
        roles[axis] = AXIS

        inner, run, longest = len(cuts) - 1, 1, 1
        while inner > axis and read[inner] == written[inner] == run == longest:
            roles[inner], cut = RUN, cuts[inner]
            inner, run, longest = inner - 1, run * cut.least, longest * cut.most
        is_packed = (
            run == longest
            and (read[axis] == run or source.cuts[axis].most == 1)
            and (written[axis] == run or cuts[axis].most == 1)
        )

        # Rows are best taken from outside the axis, and otherwise from between it and the run.
        for row in (*range(axis - 1, -1, -1), *range(inner, axis, -1)):
            if cuts[row].most > 1:
                break
        else:
            return cls(lowered, source, target, work, roles, 0, 1, run, is_packed)
        outer, fewest, rows = row, 1, 1
        while (
            outer not in (-1, axis)
            and fewest == rows
            and (read[outer], written[outer]) == (read[row] * rows, written[row] * rows)
        ):
            roles[outer], cut = ROWS, cuts[outer]
            outer, fewest, rows = outer - 1, fewest * cut.least, rows * cut.most
        return cls(lowered, source, target, work, roles, row, rows, run, is_packed)

    def with_down(self, down: LoweredPass, source: Buffer, target: Buffer) -> "TilePass":
        """Return this pass along rows as one that also makes a pass down them."""
        both = TilePass.of(self.lowered, source, target, self.work)
        roles = [LOOP if role == ROWS else role for role in both.roles]
        roles[down.dimension], rows = ROWS, target.cuts[down.dimension].most
        return both._replace(roles=roles, row_dimension=down.dimension, rows=rows, down=down)
