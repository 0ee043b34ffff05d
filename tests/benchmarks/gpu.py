"""On a real GPU: run every CUDA test, then time resident arrays beside PyTorch and a copy.

    python -m tests.benchmarks.gpu [--no-tests]

It runs from a checkout, given PyTorch for CUDA, numba-cuda, click, rich and pytest. A time is the
median of several bursts of calls, each waited for, so it includes the work that the host does
for every call. Bandwidth counts the input and the results once, and a copy's reads and writes.
It ends with what `--device auto` depends on: CUDA's start, and host arrays on both devices.
"""

import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import torch
import torch.nn.functional as F

import tensortool as tt
from tensortool.errors import DeviceError

LEAST_RESIZE_SPEEDUP = 2
LEAST_LARGE_WINDOW_SPEEDUP = 5
LEAST_SHARE_OF_COPY = 0.85
BURSTS, BURST_SECONDS = 5, 0.05
HOST_SHAPE = (64, 3, 1024, 1024)
HOST_RESIZES = ((1536, 1536), "nearest"), ((700, 700), "lanczos")


class Case(NamedTuple):
    operator: str
    shape: tuple[int, ...]
    size: tuple[int, ...]
    mode: str | None = None
    antialias: bool = False
    dtype: torch.dtype = torch.float32
    channels_last: bool = False

    def __str__(self):
        words = [self.mode or self.operator, "antialias" * self.antialias, str(self.dtype)[6:]]
        words += ["channels last" * self.channels_last, f"{self.shape} to {self.size}"]
        return " ".join(filter(None, words))


ENLARGEMENTS = [
    Case("resize", (8, 3, 1080, 1920), (2160, 3840), "nearest"),
    Case("resize", (8, 3, 1080, 1920), (2160, 3840), "bilinear"),
    Case("resize", (8, 3, 1080, 1920), (2160, 3840), "bilinear", channels_last=True),
    Case("resize", (8, 3, 720, 1280), (2160, 3840), "bicubic"),
    Case("resize", (2, 8, 128, 128, 128), (256, 256, 256), "trilinear"),
]
LARGE_WINDOWS = [
    Case("pool", (1, 3, 4096, 4096), (1, 1)),
    Case("pool", (1, 3, 4096, 4096), (7, 7)),
    Case("pool", (1, 4, 256, 256, 256), (2, 2, 2)),
    Case("pool", (4, 2, 4_000_000), (10,)),
]
OTHERS = [
    Case("resize", (64, 512, 14, 14), (56, 56), "bilinear"),
    Case("resize", (16, 64, 256, 256), (512, 512), "bilinear", dtype=torch.float16),
    Case("resize", (64, 16, 48000), (144000,), "linear"),
    Case("resize", (16, 3, 2160, 3840), (224, 224), "bilinear", antialias=True),
    Case("resize", (8, 3, 1080, 1920), (540, 960), "bicubic", True, channels_last=True),
    Case("resize", (8, 3, 1080, 1920), (224, 224), "area"),
    Case("pool", (64, 256, 56, 56), (28, 28)),
    Case("pool", (256, 2048, 7, 7), (1, 1)),
    Case("unpool", (32, 64, 128, 128), (256, 256)),
]


def calls(case):
    """Return the input, and tensortool's and PyTorch's call on it."""
    x = torch.rand(case.shape, dtype=case.dtype, device="cuda")
    if case.channels_last:
        x = x.contiguous(memory_format=torch.channels_last)
    if case.operator == "resize":
        options = {"size": case.size, "mode": case.mode, "antialias": case.antialias}
        return x, lambda: tt.interpolate(x, **options), lambda: F.interpolate(x, **options)
    pool = getattr(F, f"adaptive_max_pool{len(case.size)}d")
    if case.operator == "pool":
        return x, lambda: tt.adaptive_max_pool(x, case.size, True), lambda: pool(x, case.size, True)
    x, indices = pool(F.interpolate(x, case.size), case.shape[2:], True)
    return x, lambda: tt.max_unpool(x, indices, 2), lambda: F.max_unpool2d(x, indices, 2)


def burst(call, count):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count


def seconds(call):
    call()
    count = max(round(BURST_SECONDS / burst(call, 1)), 1)
    return statistics.median(burst(call, count) for _ in range(BURSTS))


def measure(case, copy_rate):
    """Print a row, and return the speed-up and the share of a copy's bandwidth."""
    x, ours, theirs = calls(case)
    results = ours()
    # PyTorch's GPU kernels round coordinates differently from its CPU kernels, which we follow.
    torch.testing.assert_close(results, theirs(), rtol=0, atol=0 if case.mode is None else 5e-3)
    moved = x.nbytes + sum(r.nbytes for r in (results if case.operator == "pool" else [results]))
    del results
    our_time, their_time = seconds(ours), seconds(theirs)
    speedup, share = their_time / our_time, moved / our_time / copy_rate
    times = f"{our_time * 1e3:.3f} | {their_time * 1e3:.3f}"
    print(f"| {case} | {times} | {speedup:.2f}x | {share:.0%} |", flush=True)
    return speedup, share


def measure_copy():
    source = torch.zeros(1 << 30, dtype=torch.uint8, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.nbytes / seconds(lambda: target.copy_(source))


def check_many_outputs():
    """More than 2^31 outputs, which only a real GPU has time for."""
    x = torch.randint(256, (3 << 10, 1 << 10), dtype=torch.uint8, device="cuda")
    large = tt.interpolate(x, scale_factor=32)
    assert all(torch.equal(large[at::32, at::32], x) for at in (0, 31))
    assert torch.equal(tt.adaptive_max_pool(large, tuple(x.shape)), x)


def host_seconds(call):
    call()
    return min(timeit.repeat(call, number=1, repeat=3))


def report_host_arrays():
    from tensortool.backends.devices import LEAST_SECONDS_LEFT

    imports = "from tensortool.backends import devices"
    started, bare = (
        host_seconds(partial(subprocess.run, [sys.executable, "-c", script], check=True))
        for script in (f"{imports}; devices.try_gpu()", imports)
    )
    print(
        f"\nCUDA starts in {started - bare:.1f} s; auto tries it with {LEAST_SECONDS_LEFT} s to go"
    )
    print("\n| From host to host | CPU ms | GPU ms |\n|---|--:|--:|")
    x = np.ones(HOST_SHAPE, np.uint8)
    for size, mode in HOST_RESIZES:
        resize = partial(tt.interpolate, x, size, mode=mode, antialias=mode == "lanczos")
        out = resize()
        cpu, gpu = (host_seconds(partial(resize, device=d, out=out)) for d in ("cpu", "cuda"))
        print(f"| {mode} uint8 {HOST_SHAPE} to {size} | {cpu * 1e3:.0f} | {gpu * 1e3:.0f} |")


def report_targets(figures):
    mean = statistics.geometric_mean(figures[case][0] for case in figures if case.mode)
    windows = min(figures[case][0] for case in LARGE_WINDOWS)
    share = min(figures[case][1] for case in ENLARGEMENTS)
    for name, figure, target in [
        ("Geometric mean of the speed-ups of resizes", mean, LEAST_RESIZE_SPEEDUP),
        ("Least speed-up on large windows", windows, LEAST_LARGE_WINDOW_SPEEDUP),
        ("Least share of a copy's bandwidth when enlarging", share, LEAST_SHARE_OF_COPY),
    ]:
        print(f"{name}: {figure:.2f} ({'meets' if figure >= target else 'MISSES'} {target})")


def borrow_platformdirs(folder):
    """It is the one dependency needed here that GPU images tend to lack, and pip carries a copy."""
    if importlib.util.find_spec("platformdirs") is None:
        (copy,) = importlib.util.find_spec("pip._vendor.platformdirs").submodule_search_locations
        Path(folder, "platformdirs").symlink_to(copy)
        sys.path.append(folder)
        os.environ["PYTHONPATH"] = os.pathsep.join([os.environ.get("PYTHONPATH", "."), folder])


@click.command(help=__doc__)
@click.option("--tests/--no-tests", default=True, help="Run the CUDA tests first.")
@click.pass_context
def main(context, tests):
    if not torch.cuda.is_available():
        raise click.ClickException("PyTorch sees no GPU")
    borrow_platformdirs(context.with_resource(tempfile.TemporaryDirectory()))
    from tensortool.backends import devices

    try:
        name = devices.try_gpu()
    except DeviceError as error:
        raise click.ClickException(str(error)) from error
    print(f"{name}; torch {torch.__version__}")
    if tests:
        command = [sys.executable, "-m", "pytest", "-q", "tests/backends/cuda"]
        if subprocess.run(command, env=os.environ | {"TENSORTOOL_TEST_GPU": "1"}).returncode:
            raise click.ClickException("the tests failed, so nothing is timed")
        check_many_outputs()
    copy_rate = measure_copy()
    print(f"A copy on the device moves {copy_rate / 1e9:.0f} GB/s\n")
    print("| Case | tensortool ms | PyTorch ms | Speed-up | Of a copy |\n|---|--:|--:|--:|--:|")
    figures = {case: measure(case, copy_rate) for case in ENLARGEMENTS + LARGE_WINDOWS + OTHERS}
    print()
    report_targets(figures)
    report_host_arrays()


if __name__ == "__main__":
    main()
