"""Running plans on host arrays, in bands that fit the GPU's memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tensortool.backends.cuda import resident, unpooling
from tensortool.backends.cuda.queues import Queue
from tensortool.backends.cuda.runtime import runtime
from tensortool.core.boxes import Box, cover, largest_block, whole
from tensortool.core.spec import Array, Arrays
from tensortool.plan.passes import Plan, run_chain
from tensortool.plan.reductions import reduce_in_memory
from tensortool.plan.unpool import UnpoolPlan
from tensortool.plan.vote import Vote

# Larger transfers are no faster, and a strided input's band is first copied on the host.
MOST_BAND_BYTES = 256 << 20
# A band's input and results are a small part of what is free: between passes, uint8 values may
# be held twice as float64.
FREE_PER_BAND_BYTE = 20
# A value with its index or its weight, or an unpool's result with the claim on it.
MOST_ELEMENT_BYTES = 16


@dataclass(frozen=True)
class HostBackend:
    """The `Backend` of one call on host arrays."""

    queue: Queue
    band_bytes: int

    @classmethod
    def of(cls, queue: Queue) -> "HostBackend":
        return cls(queue, min(runtime.free_bytes() // FREE_PER_BAND_BYTE, MOST_BAND_BYTES))

    @property
    def band_elements(self) -> int:
        return self.band_bytes // MOST_ELEMENT_BYTES

    def apply(
        self, plan: Plan, source: Array, threads: int | None, out: Arrays | None = None
    ) -> Arrays:
        results = out or tuple(np.empty(plan.out_shape, dtype) for dtype in plan.out_dtypes)
        if 0 not in plan.out_shape:
            if any(np.may_share_memory(source, result) for result in results):
                source = source.copy()
            self._fill(plan, source, results)
        return results

    def unpool(
        self,
        plan: UnpoolPlan,
        values: Array,
        indices: Array,
        threads: int | None,
        onto: Array | None = None,
    ) -> Array:
        return unpooling.on_host(self.queue, plan, values, indices, onto, self.band_elements)

    def vote(self, plan: Vote, source: Array, labels: Array, threads: int | None) -> None:
        for outputs in self._bands(plan.filter):
            inputs, band = plan.crop(outputs)
            view = self.queue.upload(labels[outputs])
            resident.vote(self.queue, band, self.queue.upload(source[inputs]), view)
            self.queue.download(view, labels[outputs])

    def _bands(self, plan: Plan) -> Iterator[Box]:
        shape = plan.out_shape
        block = largest_block(shape, lambda block: plan.footprint(block) <= self.band_bytes)
        return cover(whole(shape), block)

    def _fits(self, plan: Plan) -> bool:
        """Tell whether a band has room for at least one output."""
        return plan.footprint((1,) * len(plan.in_shape)) <= self.band_bytes

    def _fill(self, plan: Plan, source: Array, out: Arrays) -> None:
        """Work band by band, after cutting the plan if even one output reads too much."""
        if not self._fits(plan) and (reduction := plan.reduction()):
            return reduce_in_memory(reduction, source, out, self, self.band_elements)
        if len(parts := plan.split(self._fits)) > 1:
            return run_chain(parts, source, out, self, None)
        for outputs in self._bands(plan):
            inputs, band = plan.crop(outputs)
            views = resident.run(self.queue, band, self.queue.upload(source[inputs]))
            for view, result in zip(views, out, strict=True):
                self.queue.download(view, result[outputs])
