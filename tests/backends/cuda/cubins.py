"""Compile every kernel and dtype to cubins, without a GPU: `python -m tests.backends.cuda.cubins`.

It needs numba-cuda and ptxas from PyPI, which .ci/cubins installs. The simulator cannot show that
a kernel compiles, or that it keeps clear of float64, 64-bit division and local memory.
"""

import gc
import itertools
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
from cuda.pathfinder import find_nvidia_binary_utility
from numba import cuda

from tensortool.backends.cuda import compiler, driver
from tensortool.backends.cuda.kernels import maximum as pooling
from tensortool.backends.cuda.kernels import pointwise
from tensortool.backends.cuda.kernels.columns import WIDTHS, Form
from tensortool.backends.cuda.kernels.filters import blend, fixed, pick
from tensortool.backends.cuda.kernels.grid import spread
from tensortool.backends.cuda.kernels.maximum import maximum
from tensortool.backends.cuda.kernels.vote import vote
from tensortool.backends.cuda.schedule import most_lanes
from tensortool.plan.resize import float_for

ARCHITECTURES = (75, 80, 90)
BLOCK_REGISTERS = 65536

U1, U2, U4, U8, I1, I2, I4, I8, F2, F4, F8 = NUMBERS = [
    np.dtype(code) for code in ("u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8")
]


def widest(form, dtype, work=F4):
    """Give a form as many lanes as any launch does."""
    return form._replace(lanes=most_lanes(form, work, dtype)) if form.width else form


# A filter too wide to unroll has a launch to itself.
FORMS = [Form(1)] + [
    Form(*fields) for fields in itertools.product((1, 2, 3), WIDTHS[1:], (False, True))
]


def variants():
    """Yield every form of every kernel, and every kernel with every dtype in one of its forms."""
    for depth, (number, dtype) in itertools.product(range(4), enumerate((U1, U2, U4, U8))):
        yield pick, widest(Form(depth, min(depth, 1), number % 2 == 0), dtype, dtype), dtype
    actions = pooling.scatter, pooling.verify, pooling.claim, pooling.settle
    for action, dtype in itertools.product(actions, (U1, U2, U4, U8)):
        yield pooling.unpool, action, dtype
    for form in FORMS:
        yield fixed, widest(form, U1)
        yield blend, widest(form, F4), F4, F4, F4
    forms = itertools.cycle([Form(0), *reversed(FORMS)])
    for dtype in NUMBERS:
        for work in dict.fromkeys((float_for(dtype), F8)):
            yield blend, widest(next(forms), dtype, work), dtype, work, dtype
    for teams, merges, with_indices in zip(
        [(1,), (32,), (1, 1), (4, 1), (1, 8), (1, 1, 1), (8, 1, 1), (1, 1, 32)],
        itertools.cycle((False, True, True)),
        itertools.cycle((False, True)),
    ):
        yield maximum, teams, F4, merges, with_indices
    yield maximum, (), F4, False, False
    for dtype, merges in zip([np.dtype(bool), *NUMBERS], itertools.cycle((False, True))):
        yield maximum, (8, 1), dtype, merges, True
    yield from hole_variants()
    for dtype in (U1, U2, F2, F4, F8):
        yield pointwise.standardize, dtype
        yield pointwise.fill, dtype


def hole_variants():
    for depth, dtype in zip(itertools.cycle((1, 2, 3)), [np.dtype(bool), *NUMBERS[:8]]):
        yield vote, depth, dtype, None if depth == 2 else 1
    for dtype, count in zip(NUMBERS, itertools.cycle((2, 3, 5))):
        nodata, work = np.nan if dtype == F4 else 5, float_for(dtype)
        yield pointwise.weigh, dtype, nodata
        yield pointwise.divide, (work, work, U1, work, work)[:count], dtype, nodata, (4, 6), 0.4
        yield pointwise.move, dtype, nodata, 0, 5, -1
        yield pointwise.argmax, dtype, U1, None if count == 2 else 0


def wide_variants():
    """Yield the largest form of each kernel, to compile for arrays that need 64-bit offsets."""
    yield pick, widest(Form(3, 1), U1), U1
    yield vote, 3, U4, 0
    yield pointwise.argmax, F4, U2, None
    yield pooling.unpool, pooling.claim, U4
    yield maximum, (32, 1, 1), F8, True, True
    for slides in (False, True):
        yield fixed, widest(Form(2, 2, slides), U1)
        yield blend, widest(Form(2, WIDTHS[-1], slides), F2), F2, F4, F2
        yield blend, widest(Form(3, 4, slides), F4), F4, F4, F4
        yield blend, widest(Form(3, WIDTHS[-1], slides), F8, F8), F8, F8, F8


def to_ptx(kernel, index, architecture):
    cc = divmod(architecture, 10)
    # Compiling a device function asks for the current device, which needs a driver.
    device = SimpleNamespace(compute_capability=cc)
    with mock.patch("numba.cuda.dispatcher.get_current_device", return_value=device):
        return cuda.compile_ptx(spread(kernel.work), compiler.signature(kernel, index), cc=cc)[0]


def faults_in_ptx(ptx, kernel, family):
    if ".entry" not in ptx:
        yield "no entry point"
    if ".f64" in ptx and F8 not in kernel.inputs + kernel.outputs:
        yield "float64"
    if re.search(r"\b(div|rem)\.[su]64\b", ptx):
        yield "64-bit division"
    if re.search(r"\bcall\b", ptx):
        yield "a call that was not inlined"
    # It would be fused or not as the compiler sees fit, and forms would differ in their bits.
    # A vote's sums are only compared, with room for rounding.
    if re.search(r"\b(mul|add)\.f(32|64)\b", ptx) and family is not vote:
        yield "float arithmetic outside a fused multiply-add"


def assemble(ptx, architecture, cubin):
    """Write a cubin, and return ptxas's report on it."""
    command = [
        find_nvidia_binary_utility("ptxas"),
        "-v",
        f"-arch=sm_{architecture}",
        "-o",
        cubin,
        "-",
    ]
    return subprocess.run(command, input=ptx, text=True, capture_output=True, check=True).stderr


def faults_in_cubin(ptx, architecture, folder):
    log = assemble(ptx, architecture, folder / "kernel.cubin")
    if set(re.findall(r"(\d+) bytes (?:spill|stack)", log)) != {"0"}:
        yield f"spills or local memory on sm_{architecture}"
    if int(re.search(r"Used (\d+) registers", log)[1]) * driver.BLOCK_THREADS > BLOCK_REGISTERS:
        yield f"too many registers for a block on sm_{architecture}"


def main():
    gc.set_threshold(100_000)  # Numba makes many objects, and little garbage
    jobs = [(I4, variant) for variant in variants()] + [(I8, v) for v in wide_variants()]
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for index, (family, *arguments) in jobs:
            kernel, faults = family(*arguments), []
            for architecture in ARCHITECTURES:
                ptx = to_ptx(kernel, index, architecture)
                faults += faults_in_ptx(ptx, kernel, family)
                faults += faults_in_cubin(ptx, architecture, Path(folder))
            if faults:
                failures += 1
                print(f"{family.__name__}{tuple(arguments)}, {index} table: {'; '.join(faults)}")
    print(
        f"{len(jobs) - failures} of {len(jobs)} kernels compile cleanly for "
        f"sm_{', sm_'.join(map(str, ARCHITECTURES))} with NumPy {np.__version__}"
    )
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
