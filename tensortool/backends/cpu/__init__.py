"""The CPU back end. Only `compile.compiler`, `primitives` and `kernels` import Numba.

A plan is simplified by `lowering`, cut up by `tiling`, given kernels by `choice`, and run as a
`program`.
"""

from tensortool.backends.cpu.program import TINY_BYTES, apply, bind
from tensortool.backends.cpu.runtime import scale_by_alpha
from tensortool.backends.cpu.scatter import unpool
from tensortool.backends.cpu.voting import vote

__all__ = ["TINY_BYTES", "apply", "bind", "scale_by_alpha", "unpool", "vote"]
