"""What the GPU's work costs the host: `.ci/on cuda -m tests.benchmarks.gpu_host`.

The stand-in driver skips kernels and copies. Its calls are cheaper than a real driver's, which
adds a few microseconds to each launch. PyTorch's CUDA tensors are imitated by CPU tensors, and
each result reuses one piece of memory, as PyTorch's allocator would.
"""

import functools
import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import torch

import tensortool as tt
from tensortool.backends.cuda import launch
from tests import standin
from tests.backends.cuda import imitations

MOST_CALL_SECONDS = 40e-6
MOST_ALLOCATIONS = 10
MOST_COPIES = 2
SHAPE, LARGE_SHAPE = (2, 3, 256, 256), (10000, 10000)

CALLS = {
    "nearest": lambda x: tt.interpolate(x, scale_factor=2),
    "bilinear": lambda x: tt.interpolate(x, (300, 400), mode="bilinear"),
    "antialiased bicubic": lambda x: tt.interpolate(x, (50, 60), mode="bicubic", antialias=True),
    "pool": lambda x: tt.adaptive_max_pool(x, (128, 128)),
    "global pool with indices": lambda x: tt.adaptive_max_pool(x, (1, 1), True),
}

# A shape and a type, with the factor and the mode of a resize of its last two axes.
HOST_JOBS = {
    "square": ((4000, 4000), "u1", 2, "lanczos"),
    "wide": ((50, 50_000), "u1", 2, "lanczos"),
    "very wide": ((40, 1_000_000), "u1", 2, "lanczos"),
    "wide, shrunk": ((400, 100_000), "f4", 0.25, "lanczos"),
    "tall": ((50_000, 50), "u1", 2, "lanczos"),
    "very tall": ((1_000_000, 10), "f4", 2, "bilinear"),
    "many planes": ((5000, 64, 64), "u1", 2, "bicubic"),
    "wide planes": ((10, 20, 40_000), "f4", 2, "bicubic"),
}


def verdict(figure, target):
    return "meets" if figure <= target else "MISSES"


def seconds(calls):
    """Return the best time of each call. They take turns, so that all meet the same noise."""
    rounds = [[timeit.timeit(call, number=20) / 20 for call in calls] for _ in range(200)]
    return np.min(rounds, axis=0)


def report_calls():
    from numba import cuda

    stream = imitations.new_stream()
    torch.cuda.current_stream = lambda device: stream
    tensor = imitations.tensor(np.zeros(SHAPE, np.float32))
    tensor.new_empty_strided = functools.cache(tensor.new_empty_strided)
    array = cuda.device_array(SHAPE, np.float32)
    print("| Warm call | Tensor, µs | | Numba array, µs |\n|---|--:|---|--:|")
    calls = [functools.partial(call, x) for call in CALLS.values() for x in (tensor, array)]
    *times, allocation = seconds([*calls, lambda: cuda.device_array(SHAPE, np.float32)])
    for name, ours, numbas in zip(CALLS, times[::2], times[1::2], strict=True):
        judged = f"{verdict(ours, MOST_CALL_SECONDS)} {MOST_CALL_SECONDS * 1e6:.0f}"
        print(f"| {name} | {ours * 1e6:.1f} | {judged} | {numbas * 1e6:.1f} |")
    print(f"Numba takes {allocation * 1e6:.1f} µs for each array that it makes.")


def processor_seconds(call):
    started = time.process_time()
    call()
    return time.process_time() - started


def report_host_job(name, shape, dtype, factor, mode):
    """Time one thread's work on a host array, beside a copy of its input and its result."""
    x = np.ones(shape, dtype)
    options = {"scale_factor": (factor, factor), "mode": mode, "antialias": factor < 1}
    out = tt.interpolate(x, **options)
    resize = functools.partial(tt.interpolate, x, **options, device="cuda", threads=1, out=out)
    # The first call loads the kernels. Without its tables, the second is a new shape's first.
    resize()
    launch._stores.clear()
    first = processor_seconds(resize)
    copies = [np.ones_like(each) for each in (x, out)]
    calls = resize, lambda: list(map(np.copyto, copies, (x, out)))
    warm, copy = np.min([list(map(processor_seconds, calls)) for _ in range(5)], axis=0)
    cells = [
        f"{each * 1e3:.1f} | {each / copy:.1f}x {verdict(each / copy, MOST_COPIES)}"
        for each in (first, warm)
    ]
    print(f"| {name} {shape} | {copy * 1e3:.1f} | {' | '.join(cells)} |", flush=True)


def report_host_jobs():
    print(f"\n| Host array | Copy, ms | First call, ms | Of {MOST_COPIES} copies | Later, ms | |")
    print("|---|--:|--:|---|--:|---|")
    for name, job in HOST_JOBS.items():
        report_host_job(name, *job)


def report_large_job(folder):
    source, trace = folder / "large.npy", standin.Trace(folder / "trace")
    np.lib.format.open_memmap(source, "w+", np.float32, LARGE_SHAPE)
    command = [sys.executable, "-m", "tensortool", "upsample", source, "-o", folder / "out.npy"]
    command += ["--scale-factor", "2", "--mode", "bicubic", "--device", "cuda"]
    subprocess.run(command, check=True, env=os.environ | {"STANDIN_TRACE": str(trace.path)})
    allocations, launches = len(trace.calls("cuMemAlloc")), trace.calls("cuLaunchKernel")
    print(
        f"A job of 2 GB: {allocations} device allocations "
        f"({verdict(allocations, MOST_ALLOCATIONS)} {MOST_ALLOCATIONS}), "
        f"{len(trace.calls('cuMemHostAlloc'))} pinned, {len(launches)} launches on "
        f"{len({call.stream for call in launches})} streams, "
        f"{len(trace.calls('cuCtxSynchronize'))} waits for the whole device."
    )


if __name__ == "__main__":
    if not standin.IS_ACTIVE:
        sys.exit(__doc__)
    os.environ["STANDIN_SKIP"] = "1"
    tt.interpolate(np.zeros(1, np.float32), 2, device="cuda")
    report_calls()
    report_host_jobs()
    with tempfile.TemporaryDirectory() as scratch:
        report_large_job(Path(scratch))
