"""Scattering pooled values to where their indices point."""

from tensortool.backends.cpu.kernels.sweep import Kernel
from tensortool.backends.cpu.primitives.core import Vector
from tensortool.backends.cpu.primitives.memory import load, load_integer, load_record, store
from tensortool.backends.cpu.records import Scatter


def scatter(element_size: int) -> Kernel:
    """Values go in order, so the last of equal indices wins. The kernel returns 1 at a bad one."""
    bits = Vector(f"uint{8 * element_size}", 1)

    def kernel(address: int) -> int:
        job = load_record(Scatter, address, 0)
        per_plane = job.samples * job.channels
        for plane in range(job.planes):
            origin, channel = plane * job.held - job.first_held, 0
            for read in range(plane * per_plane, (plane + 1) * per_plane):
                index = load_integer(job.indices, read)
                if job.start <= index < job.stop:
                    write = (origin + index) * job.channels + channel
                    store(job.target, write, load(bits, job.values, read))
                elif not 0 <= index < job.plane_size:
                    return 1
                channel = channel + 1 if channel + 1 < job.channels else 0
        return 0

    return kernel
