"""Scattering pooled values to where their indices point."""

from tensortool.backends.cpu.kernels.sweep import Kernel
from tensortool.backends.cpu.primitives.core import Vector
from tensortool.backends.cpu.primitives.memory import load, load_integer, load_record, store
from tensortool.backends.cpu.records import Scatter


def scatter(element_size: int) -> Kernel:
    """Values go in order, so the last of equal indices wins. The kernel returns 1 at a bad one."""
    bits = Vector(f"uint{8 * element_size}", 1)

    def kernel(address: int) -> int:
        part = load_record(Scatter, address, 0)
        per_plane = part.samples * part.channels
        for plane in range(part.planes):
            origin, channel = plane * part.held - part.first_held, 0
            for read in range(plane * per_plane, (plane + 1) * per_plane):
                index = load_integer(part.indices, read)
                if part.start <= index < part.stop:
                    write = (origin + index) * part.channels + channel
                    store(part.target, write, load(bits, part.values, read))
                elif not 0 <= index < part.plane_size:
                    return 1
                channel = channel + 1 if channel + 1 < part.channels else 0
        return 0

    return kernel
