"""The step that resizes a label map: the label with the most weight under the filter wins."""

from dataclasses import dataclass

import numpy as np

from tensortool.core.boxes import Box, Shape
from tensortool.core.pipeline import Backend, Step
from tensortool.core.resources import Resources
from tensortool.core.spec import Array, Arrays, Specs
from tensortool.plan.passes import Plan


@dataclass(frozen=True)
class Vote(Step):
    """Resizes labels by a vote. A tie goes to the label at the centre, or else to the smallest.

    Each output starts as the centre's label, so the kernels only correct those where it loses.
    """

    # Gives the weights, none negative. Its types are those of the labels.
    filter: Plan
    centres: Plan
    # The value that wins only where there is no other.
    nodata: int | None

    def result(self, specs: Specs) -> Specs:
        return self.filter.result(specs)

    def run(
        self, arrays: Arrays, backend: Backend, resources: Resources, out: Arrays | None = None
    ) -> Arrays:
        (source,) = arrays
        if out and not _can_vote_in(out[0], source):
            out = None
        (labels,) = backend.apply(self.centres, source, resources.threads, out)
        if self.filter.out_bytes:
            backend.vote(self, source, labels, resources.threads)
        return (labels,)

    def crop(self, box: Box) -> tuple[Box, "Vote"]:
        inputs, filter = self.filter.crop(box)
        return inputs, Vote(filter, self.centres.crop(box)[1], self.nodata)

    def transposed(self, order: list[int]) -> "Vote":
        return Vote(self.filter.transposed(order), self.centres.transposed(order), self.nodata)

    def typical_input(self, block: Shape) -> Shape:
        return self.filter.typical_input(block)

    def working_bytes(self, block: Shape) -> int:
        return 2 * self.filter.table_bytes(block)


def _can_vote_in(room: Array, source: Array) -> bool:
    is_contiguous = isinstance(room, np.ndarray) and room.flags.c_contiguous
    return is_contiguous and not np.may_share_memory(room, source)
