"""The CPU back end. Only `compile.compiler`, `primitives` and `kernels` import Numba."""

from tensortool.backends.cpu.run import TINY_BYTES, apply, bind
from tensortool.backends.cpu.scatter import unpool
from tensortool.backends.cpu.voting import vote

__all__ = ["TINY_BYTES", "apply", "bind", "unpool", "vote"]
