"""Count the sm_90 instructions that enlargements execute for each output. It needs no GPU:

    .ci/on cuda -m tests.benchmarks.instructions

Each case is planned as a call would be, and its kernel is compiled by ptxas and disassembled by
nvdisasm. The instructions are counted in that listing, and multiplied by how often a thread
passes them, which follows from the launch's own table:

- The loop around the one store turns once for each row of a thread's run.
- The loop within it turns once for each source row that the run reads, its first rows included.
- A loop before them finds a lane's place, and turns at most once for each dimension.
- All else is passed once by each thread.

"Loop" is the first two, and "all" is everything. Instructions that a predicate turns off count,
as they take an issue slot. The script refuses a listing whose loops are not of that shape. The
ceiling is the share of a copy's bandwidth that an H100 could reach if it issued without a stall.
"""

import math
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cuda.pathfinder import find_nvidia_binary_utility

from tensortool.api.apply import context_of
from tensortool.backends.cuda import launch, schedule
from tensortool.backends.cuda.kernels import grid
from tensortool.backends.cuda.views import dense_strides
from tensortool.core.spec import ArraySpec
from tensortool.ops.resize import Resize
from tests.backends.cuda.cubins import assemble, to_ptx

# An H100 SXM has 132 processors of 4 schedulers, each issuing for 32 threads at 1.755 GHz.
INSTRUCTIONS_PER_SECOND = 132 * 4 * 32 * 1.755e9
COPY_BYTES_PER_SECOND = 3e12


class Case(NamedTuple):
    mode: str
    dtype: str
    shape: tuple[int, ...]
    size: tuple[int, ...]
    most: int | None = None
    axes: tuple[int, ...] | None = None

    def __str__(self):
        return f"{self.mode} {self.dtype} {self.shape} to {self.size}"


FRAMES, UHD = (8, 3, 1080, 1920), (2160, 3840)
CASES = [
    Case("bilinear", "float32", FRAMES, UHD, 35),
    Case("bicubic", "float32", FRAMES, UHD, 50),
    Case("trilinear", "float32", (2, 8, 128, 128, 128), (256, 256, 256), 55),
    Case("bilinear", "uint8", FRAMES, UHD, 25),
    Case("bilinear", "uint8", (8, 1080, 1920, 3), UHD, 25, axes=(1, 2)),
    Case("nearest", "float32", FRAMES, UHD),
    Case("bilinear", "float16", FRAMES, UHD),
    Case("lanczos", "float32", FRAMES, UHD),
    # Less kind: a slight enlargement, one small picture, and rows that cannot be aligned.
    Case("bilinear", "float32", FRAMES, (1200, 2132)),
    Case("bilinear", "float32", (1, 3, 540, 960), (1080, 1920)),
    Case("bilinear", "float32", FRAMES, (2160, 3841)),
    Case("bilinear", "uint8", FRAMES, (2160, 3841)),
]


def disassemble(cubin):
    """Return the instructions up to the last exit, and the loops among them as ranges."""
    command = [find_nvidia_binary_utility("nvdisasm"), "-c", cubin]
    listing = subprocess.run(command, text=True, capture_output=True, check=True).stdout
    code, labels = [], {}
    for label, instruction in re.findall(r"^(\.L_\w+):|^\s+/\*\w+\*/\s+(.*?)\s*;", listing, re.M):
        if label:
            labels[label] = len(code)
        else:
            code.append(instruction)
    code = code[: max(at for at, each in enumerate(code) if "EXIT" in each) + 1]
    jumps = {
        at: labels[to] for at, each in enumerate(code) for to in re.findall(r"BRA.*\((.*)\)", each)
    }
    assert max(jumps.values()) < len(code), "some code lies past the exit"
    return code, sorted((range(to, at + 1) for at, to in jumps.items() if to <= at), key=len)


def count(code, loops, form):
    """Return the instructions for a row of outputs, a source row, a dimension, and a thread."""
    (store,) = (at for at, each in enumerate(code) if "STG" in each)
    rows, _items = (loop for loop in loops if store in loop)
    (advance,) = (loop for loop in loops if loop.start in rows and store not in loop)
    loads = sum("LDG" in code[at] for at in advance)
    assert loads <= form.lanes * form.width ** (form.depth - 1), "the inner loop was unrolled"
    locating = sum(len(loop) for loop in loops if loop.stop <= rows.start)
    return len(rows) - len(advance), len(advance), locating, len(code) - len(rows) - locating


def source_rows(geometry, span):
    """Count the source rows that all the runs of one column read."""
    sampler, width = geometry.passes[-1].sampler, geometry.form.width
    first = sampler.taps(0, sampler.out_length).first
    read = np.minimum(np.diff(first, prepend=0), width)
    read[::span] = width
    return int(read.sum())


def measure(case, folder):
    """Print a row, and tell whether the case misses its target."""
    spec = ArraySpec(case.shape, np.dtype(case.dtype))
    (plan,) = Resize.of(case.size, mode=case.mode).bind(spec, context_of(case.axes)).steps
    strides = dense_strides(plan.in_shape), dense_strides(plan.out_shape)
    (part,) = schedule.split_into_launches(plan, strides[0])
    kernel, geometry = schedule.choose_kernel(part, *strides, address=0)
    table = launch.build_table(geometry)
    threads = int(table[grid.ITEMS])
    lines, _, _, span = table[grid.RUNS : grid.AXES].tolist()
    dimensions = (len(table) - grid.DIMS) // grid.DIM_SIZE

    log = assemble(to_ptx(kernel, table.dtype, 90), 90, folder / "kernel.cubin")
    row, advance, locating, once = count(*disassemble(folder / "kernel.cubin"), geometry.form)
    outputs, lanes = math.prod(plan.out_shape), geometry.form.lanes
    loop = row / lanes + advance * lines * source_rows(geometry, span) / outputs
    total = loop + (once + locating * dimensions) * threads / outputs

    copy_seconds = (plan.in_bytes + plan.out_bytes) / COPY_BYTES_PER_SECOND
    ceiling = min(copy_seconds * INSTRUCTIONS_PER_SECOND / (total * outputs), 1)
    registers, is_missed = re.search(r"Used (\d+)", log)[1], total > (case.most or math.inf)
    print(
        f"{case!s:60}{lanes * plan.out_dtype.itemsize:6}{registers:>10}{loop:7.1f}{total:7.1f}"
        f"{case.most or '':>8}{ceiling:9.0%}{'  MISSED' if is_missed else ''}"
    )
    return is_missed


def main():
    print(f"{'':60}{'bytes':>6}{'registers':>10}{'loop':>7}{'all':>7}{'target':>8}{'ceiling':>9}")
    with tempfile.TemporaryDirectory() as folder:
        return int(sum(measure(case, Path(folder)) for case in CASES) > 0)


if __name__ == "__main__":
    sys.exit(main())
