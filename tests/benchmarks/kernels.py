"""Time the public functions beside their peers and the memory floor.

python -m tests.benchmarks.kernels [--part NAME]... [--seed N] [--rounds N] [--write]
"""

import functools
import math
import operator
import os
import statistics
import subprocess
import sys
import timeit
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import click
import numpy as np

from tensortool.backends.cpu.compile import target
from tensortool.system.threads import for_each
from tests.benchmarks import cases, page, peers
from tests.benchmarks.cases import Job
from tests.benchmarks.timing import best_times
from tests.support import oracle


def checked_inputs(job):
    x, *indices = inputs = peers.inputs(job)
    result = peers.tensortool(job, *inputs)()
    if job.operation == "unpool":
        oracle.assert_identical(result, oracle.max_unpool(x, *indices, job.axes, job.size))
    elif job.operation.startswith("pool"):
        results = result if isinstance(result, tuple) else [result]
        for ours, theirs in zip(
            results, oracle.adaptive_max_pool(x, job.axes, job.size), strict=False
        ):
            oracle.assert_identical(ours, theirs)
    elif job.convention == "torch":
        options = {"mode": job.operation, "antialias": job.antialias}
        oracle.assert_resized(
            result, oracle.interpolate(x, job.axes, job.size, **options), x, job.operation
        )
    return inputs


def race(jobs, rounds):
    """Return a table of times, and each job's speed-up over its fastest peer."""
    makers = {"tensortool": peers.tensortool, **peers.PEERS, "Floor": peers.floor}
    rows, ratios = [], {}
    for job in jobs:
        inputs = checked_inputs(job)
        times = best_times(
            {name: run for name, make in makers.items() if (run := make(job, *inputs))}, rounds
        )
        ratios[job] = (
            min(times[name] for name in peers.PEERS if name in times) / times["tensortool"]
        )
        cells = [f"{times[name] * 1e3:.3g}" if name in times else "" for name in makers]
        rows.append([str(job), *cells, f"**{ratios[job]:.2f}x**"])
    mean = statistics.geometric_mean(ratios.values())
    summary = (
        f"Geometric mean: **{mean:.2f}x** the fastest rival. Lowest: {min(ratios.values()):.2f}x."
    )
    return f"{page.table(['Case (ms)', *makers, 'Speed-up'], rows)}\n\n{summary}", ratios


def held_to_avx2():
    """Race the typical cases in a new process, where no contender may use AVX-512."""
    limits = {
        "TENSORTOOL_CPU": "avx2",
        "ATEN_CPU_CAPABILITY": "avx2",
        "OPENCV_CPU_DISABLE": "AVX512-SKX,AVX512-CLX",
    }
    command = [sys.executable, "-m", "tests.benchmarks.kernels", "--part", "typical"]
    printed = subprocess.check_output(command, env=os.environ | limits, encoding="utf-8")
    _processor, _, results = printed.partition("\n\n")
    return results.rstrip()


def small_calls():
    tiny = (1, 3, 8, 8)
    jobs = [
        Job("bilinear", "float32", tiny, (16, 16)),
        Job("pool+indices", "float32", tiny, (4, 4)),
        Job("unpool", "float32", tiny, (16, 16)),
        cases.photo("bilinear", (375, 500, 3), (224, 224), antialias=True),
    ]
    rows = []
    for job in jobs:
        inputs = checked_inputs(job)
        times = best_times({make: make(job, *inputs) for make in (peers.tensortool, peers.pytorch)})
        rows.append([str(job), *(f"{seconds * 1e6:.0f}" for seconds in times.values())])
    return page.table(["Case (µs)", "tensortool", "torch"], rows)


def never_seen():
    """Time first calls on one thread. The slowest hundredth, which may compile, is left out."""
    random, rows = np.random.default_rng(0), []
    pixels = random.integers(0, 256, (640, 640, 3), np.uint8)

    def packed(shape):
        return pixels.ravel()[: math.prod(shape)].reshape(shape)

    def cropped(shape):
        top, left = (random.integers(641 - length) for length in shape[:2])
        return pixels[top : top + shape[0], left : left + shape[1]]

    def drawn(**options):
        return cases.never_seen(random, 1000, **options)

    for name, jobs, source, rival in [
        ("bilinear", drawn(), packed, "torch"),
        ("antialiased", drawn(antialias=True), packed, "torch"),
        ("`pillow` convention", drawn(antialias=True, convention="pillow"), packed, "torch"),
        ("crops to 224", [job._replace(size=(224, 224)) for job in drawn()], cropped, "OpenCV"),
    ]:
        times = []
        for job in jobs:
            x = source(job.shape)
            ours, theirs = (
                make(job, x, threads=1) for make in (peers.tensortool, peers.PEERS[rival])
            )
            # Each finds the pixels in the cache, as after decoding, and not only the later ones.
            times.append([timeit.timeit(run, x.max, number=1) for run in (ours, ours, theirs)])
        first, again, other = np.sort(times, axis=0)[:-10].mean(axis=0) * 1e6
        cells = f"{first:.0f}", f"{again:.0f}", f"{rival}, {other:.0f}", f"**{other / first:.2f}x**"
        rows.append([name, *cells])
    return page.table(["Case (µs)", "First call", "Second call", "Rival", "Speed-up"], rows)


def thread_scaling():
    rows = []
    for job in [
        cases.photo("lanczos", (3279, 4928, 3), (567, 852), antialias=True),
        Job("bicubic", "float32", (1, 1, 3000, 3000), (700, 700), antialias=True),
        Job("pool+indices", "float32", (1, 1, 3000, 3000), (700, 700)),
        Job("pool+indices", "float16", (1, 1, 6000, 6000), (1, 1)),
        Job("pool+indices", "float32", (1, 1, 6000, 6000), (1, 1)),
    ]:
        inputs = checked_inputs(job)
        alone, shared = (peers.tensortool(job, *inputs, threads=count) for count in (1, 2))
        twice = functools.partial(for_each, operator.call, [alone, alone], 2)
        one, two, both = best_times({run: run for run in (alone, shared, twice)}).values()
        ratios = f"{one / two:.2f}x", f"{2 * one / both:.2f}x"
        rows.append([str(job), f"{one * 1e3:.3g}", f"{two * 1e3:.3g}", *ratios])
    header = ["Case (ms)", "One thread", "Two threads", "Speed-up", "Two separate calls"]
    return page.table(header, rows)


def growth():
    rows = []
    for job in [
        Job("bicubic", "float32", (1, 1, 2000, 3000), (3000, 4500)),
        cases.photo("lanczos", (3000, 4000, 3), (600, 800), antialias=True),
        Job("pool+indices", "float32", (1, 1, 3000, 4000), (300, 400)),
    ]:
        shape = [round(n * 10**0.5) if axis in job.axes else n for axis, n in enumerate(job.shape)]
        larger = job._replace(shape=tuple(shape), size=tuple(round(n * 10**0.5) for n in job.size))
        inputs = {each: peers.inputs(each) for each in (job, larger)}
        extra = [extra_bytes(peers.tensortool(each, *x, threads=1)) for each, x in inputs.items()]
        small, large = best_times(
            {each: peers.tensortool(each, *x) for each, x in inputs.items()}
        ).values()
        rows.append([str(job), f"{large / small:.1f}x", *(f"{n / 1e6:.1f} MB" for n in extra)])
    return page.table(["Case", "Time at 10x the size", "Extra memory", "At 10x the size"], rows)


def extra_bytes(call):
    """Measure on a new thread, which has to allocate its scratch memory."""
    call()
    tracemalloc.start()
    with ThreadPoolExecutor(1) as thread:
        results = thread.submit(call).result()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    results = results if isinstance(results, tuple) else [results]
    return peak - sum((result if result.base is None else result.base).nbytes for result in results)


RACES = {
    "typical": lambda _seed: cases.TYPICAL,
    "random": cases.drawn,
    "everyday": lambda _seed: cases.EVERYDAY,
    "everyday-random": cases.like_everyday,
}
TABLES = {
    "avx2": held_to_avx2,
    "small": small_calls,
    "never-seen": never_seen,
    "threads": thread_scaling,
    "growth": growth,
}
PARTS = [*RACES, *TABLES]


@click.command(help=__doc__)
@click.option("--part", "parts", type=click.Choice(PARTS), multiple=True, help="[default: all]")
@click.option("--seed", default=0, help="Which random cases to draw.")
@click.option("--rounds", default=9, help="The bursts that each contender gets in a race.")
@click.option("--write", is_flag=True, help="Put the tables and the chart in docs/performance.md.")
def main(parts, seed, rounds, write):
    vectors = next(
        (name for name in ("avx512f", "avx2", "neon") if target.current().has(name)), "generic"
    )
    print(f"{target.current().name} ({vectors}), {len(os.sched_getaffinity(0))} cores\n")
    for part in parts or [part for part in PARTS if part != "avx2" or vectors == "avx512f"]:
        if part in TABLES:
            text = TABLES[part]()
        else:
            text, ratios = race(RACES[part](seed), rounds)
            if write and part == "typical":
                page.draw_chart(ratios)
        print(text, end="\n\n", flush=True)
        if write:
            page.replace(part, text)


if __name__ == "__main__":
    main()
