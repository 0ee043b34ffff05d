"""What kernels need beyond plain Python: `compiled` for a GPU, or `simulated` in its place."""

from typing import TYPE_CHECKING

from tensortool.backends.cuda.detection import is_simulated

if TYPE_CHECKING or not is_simulated():
    from tensortool.backends.cuda.kernels.intrinsics import compiled as gpu
else:
    from tensortool.backends.cuda.kernels.intrinsics import simulated as gpu

__all__ = ["gpu"]
