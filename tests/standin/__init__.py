"""A stand-in for NVIDIA's driver, under which the compiled kernels run without a GPU.

`.ci/on cuda` puts it in the place of libcuda.so.1. It offers two GPUs whose memory is the host's.
A cubin that was linked with line information holds its PTX, which is translated to C and run.

It is stricter than a GPU. Every access must be aligned and lie within one allocation of its own
device, and work on a stream is put off until something waits for it, so that a missing wait gives
a wrong result. It cannot show speed, races between threads, or faults of the assembler.

Two variables are read at every call. STANDIN_TRACE names a file to which the calls are appended,
and STANDIN_SKIP=1 skips kernels and copies.
"""

import os
from pathlib import Path
from typing import NamedTuple

IS_ACTIVE = "STANDIN_BUILDER" in os.environ


class Call(NamedTuple):
    name: str
    device: int
    stream: int
    size: int


class Trace:
    """The calls in the file that STANDIN_TRACE names."""

    def __init__(self, path: Path):
        self.path = path
        self.clear()

    def clear(self):
        self.path.write_text("")

    def calls(self, *names):
        rows = map(str.split, self.path.read_text().splitlines())
        return [Call(name, *map(int, numbers)) for name, *numbers in rows if name in names]
