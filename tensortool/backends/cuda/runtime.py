"""What runs the kernels: `driver` for a GPU, or `simulator` in its place."""

from typing import TYPE_CHECKING

from tensortool.backends.cuda.detection import is_simulated

if TYPE_CHECKING or not is_simulated():
    from tensortool.backends.cuda import driver as runtime
else:
    from tensortool.backends.cuda import simulator as runtime

__all__ = ["runtime"]
