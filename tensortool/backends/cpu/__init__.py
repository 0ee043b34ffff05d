"""The CPU back end. Only `compile.compiler`, `primitives` and `kernels` import Numba.

A plan is simplified by `lowering`, cut up by `tiling`, given kernels by `choice`, and run as a
`program`.
"""

from tensortool.backends.cpu.kinds import Replay, replay_of
from tensortool.backends.cpu.program import Relative, apply, bind
from tensortool.backends.cpu.runtime import scale_by_alpha, standardize
from tensortool.backends.cpu.scatter import unpool
from tensortool.backends.cpu.voting import vote

__all__ = [
    "Relative",
    "Replay",
    "apply",
    "bind",
    "replay_of",
    "scale_by_alpha",
    "standardize",
    "unpool",
    "vote",
]
