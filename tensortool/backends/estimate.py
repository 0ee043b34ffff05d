"""How long a job on host data would take on the CPU and on a GPU, apart from its files."""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

from tensortool.core.pipeline import Pipeline
from tensortool.plan.passes import Plan

# One to fill on the host, and one for each of the GPU's upload, kernels and download.
LANES = 4


class Speeds(NamedTuple):
    """The estimate's constants. `python -m tests.benchmarks.gpu` prints a machine's own."""

    # For each second, as measured on one core of a Sapphire Rapids server.
    core_bytes: float = 6e9
    core_taps: float = 16e9
    # The rest are guesses for a GPU on PCIe 4, since none has been timed.
    start_seconds: float = 2.0
    # What a call on a small host array takes.
    call_seconds: float = 1e-3
    # One thread's copying through pinned memory and over the bus, and the most of all threads.
    lane_bytes: float = 5e9
    bus_bytes: float = 20e9
    gpu_taps: float = 500e9


SPEEDS = Speeds()


class Work(NamedTuple):
    """What a job reads and writes, and the samples that its filters and windows take in."""

    nbytes: int = 0
    taps: int = 0
    arrays: int = 1

    @classmethod
    def of(cls, pipeline: Pipeline, arrays: int = 1) -> "Work":
        """Measure a job of so many arrays, all of which are taken to be like this one."""
        taps = sum(map(count_taps, _plans_in(pipeline.steps)))
        return cls(arrays * pipeline.nbytes, arrays * taps, arrays)

    def cpu_seconds(self, cores: int) -> float:
        return max(self.nbytes / SPEEDS.core_bytes, self.taps / SPEEDS.core_taps) / cores

    def gpu_seconds(self, cores: int) -> float:
        transfer = self.nbytes / min(SPEEDS.lane_bytes * min(cores, LANES), SPEEDS.bus_bytes)
        fixed = SPEEDS.start_seconds + self.arrays * SPEEDS.call_seconds
        return fixed + max(transfer, self.taps / SPEEDS.gpu_taps)


def count_taps(plan: Plan) -> int:
    shape, taps = list(plan.in_shape), 0
    for axis, sampler, _ in plan.passes:
        shape[axis] = sampler.out_length
        if outputs := math.prod(shape):
            taps += outputs * sampler.reach
    return taps


def _plans_in(part: object) -> Iterator[Plan]:
    """Find the plans among steps, and in their fields. They are the work that a GPU takes over."""
    if isinstance(part, Plan):
        yield part
    elif isinstance(part, tuple):
        for each in part:
            yield from _plans_in(each)
    elif dataclasses.is_dataclass(part):
        yield from _plans_in(tuple(vars(part).values()))
