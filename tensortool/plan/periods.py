"""Tables that repeat exactly, so that one stretch of a long axis's table serves all of it."""

import math
from typing import NamedTuple

from tensortool.plan.conventions import torch
from tensortool.plan.taps import Sampler
from tensortool.plan.windows import Means, Windows


class Period(NamedTuple):
    """Away from the axis's ends, this many outputs later the same taps lie `inputs` further on."""

    outputs: int
    inputs: int


def period(sampler: Sampler) -> Period | None:
    if type(sampler) in (Windows, Means):
        repeats = math.gcd(sampler.in_length, sampler.out_length)
        return Period(sampler.out_length // repeats, sampler.in_length // repeats)
    if type(sampler) not in (torch.Nearest, torch.Linear, torch.Cubic, torch.Antialiased):
        return None
    assert isinstance(sampler, torch.Stepped)
    if sampler.in_length == sampler.out_length or not sampler.step:
        return None
    # Coordinates are multiples of 1 / (2 * outputs). They repeat if none of them is rounded.
    inputs, outputs = sampler.step.as_integer_ratio()
    bits = 53 if max(sampler.in_length, sampler.out_length) > torch.LONGEST_FLOAT32_AXIS else 24
    is_exact = 2 * outputs * (sampler.in_length + sampler.reach) < 2**bits
    return Period(outputs, inputs) if is_exact else None
