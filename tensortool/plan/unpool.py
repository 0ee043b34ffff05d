"""The plan of a max unpool: only shapes, because the indices say where values go."""

import math
from typing import NamedTuple

from tensortool.errors import IndexMapError
from tensortool.plan.passes import Shape


class UnpoolPlan(NamedTuple):
    """In each plane, `out.flat[index] = value` over zeros; of equal indices the last wins."""

    in_shape: Shape
    out_shape: Shape
    # Ascending. A plane is made of these axes.
    axes: tuple[int, ...]
    # The whole output plane's shape; an index outside it is an error.
    plane: Shape
    # Where the output is a band, it holds consecutive flat indices from this one on, and values
    # that belong elsewhere in the plane are passed over.
    first_index: int = 0

    @property
    def plane_size(self) -> int:
        return math.prod(self.plane)

    def bad_index(self, index: int) -> IndexMapError:
        return IndexMapError(
            f"index {index} is outside an output plane of shape {self.plane}, "
            f"which has {self.plane_size} elements",
            hint="give the size of the array that was pooled as the output size",
        )
