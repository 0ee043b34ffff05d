"""The kernel families. Each function makes a `Kernel` for given types and a shape of loops.

No thread reads what another writes in the same launch. Only a pool's teams wait for each other.

`gpu` has what kernels need beyond plain Python: `compiled` for a GPU, or `simulated` in its place.
"""

from typing import TYPE_CHECKING

from tensortool.backends.cuda.detection import is_simulated

if TYPE_CHECKING or not is_simulated():
    from tensortool.backends.cuda.kernels import compiled as gpu
else:
    from tensortool.backends.cuda.kernels import simulated as gpu

__all__ = ["gpu"]
