"""Jobs of any size that take no memory, for testing the choice of a device."""

import numpy as np

from tensortool.core.pipeline import ArraySource, Input, Pipeline
from tensortool.core.resources import Resources
from tensortool.core.spec import ArraySpec
from tensortool.ops.operator import Context
from tensortool.ops.resize import Resize

AUTO, CUDA = Resources("auto", threads=1), Resources("cuda")


def job(shape, size, mode, antialias=False, labels=False):
    spec = ArraySpec(shape, np.dtype(np.uint8))
    resize = Resize.of(size, mode=mode, antialias=antialias, labels=labels)
    source = ArraySource(np.broadcast_to(np.uint8(0), shape), spec)
    return Pipeline((Input(source),), resize.bind(spec, Context()).steps)


HEAVY = job((1000, 10000, 10000), (5000, 5000), "lanczos", antialias=True)
