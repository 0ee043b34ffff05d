"""Peak memory and throughput of commands on arrays of several GB, beside `cat`.

    python -m tests.benchmarks.streaming [--scale 0.1] [--case NAME]...

`cat` moves as many bytes as the larger of the input and the output: from file to file, or, where
the command reads a pipe, through that pipe into nothing. Inputs are in the page cache.
"""

import math
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np

MOST_MEGABYTES = 512
LEAST_SHARE_OF_CAT = 0.7
# A child's peak memory starts at its parent's, so this process never holds more than this.
PIECE = 1 << 20
TENSORTOOL = [sys.executable, "-m", "tensortool"]


class Case(NamedTuple):
    shape: tuple[int, ...]
    command: str
    piped: bool = False


CASES = {
    "plane": Case((12000, 12000), "upsample --scale-factor 3 --mode bilinear"),
    "plane-pool": Case((36000, 36000), "adaptive-maxpool --size 7,7 --indices i.npy", piped=True),
    "plane-area": Case((36000, 36000), "upsample --size 7,7 --mode area", piped=True),
    "volume": Case((400, 512, 512), "upsample --scale-factor 2 --mode trilinear"),
    "volume-pool": Case((48, 4096, 4096), "adaptive-maxpool --size 4,256,256", piped=True),
    "batch": Case((60000, 3, 32, 32), "upsample --scale-factor 2 --mode bilinear"),
    "signal": Case((400_000_000,), "upsample --scale-factor 2 --mode linear"),
    "signal-odd": Case((400_000_000,), "upsample --scale-factor 1.1 --mode linear"),
    "signal-pool": Case((800_000_000,), "adaptive-maxpool --size 10 --indices i.npy", piped=True),
    "unpool": Case((14000, 14000), "max-unpool --kernel-size 2,2 --indices map.npy"),
    "unflatten": Case((800_000_000,), "unflatten --dim 0 --sizes 2,-1"),
}


def write_npy(path, shape, dtype, piece_at):
    header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, math.prod(shape), PIECE):
            file.write(piece_at(start)[: math.prod(shape) - start])
        # Writing back in the background would slow whichever command ran first.
        os.fsync(file.fileno())


def write_inputs(folder, case, shape):
    noise = np.random.default_rng(0).random(PIECE, np.float32)
    write_npy(folder / "in.npy", shape, np.float32, lambda start: noise)
    if "map.npy" in case.command:

        def corners(start):
            row, column = np.divmod(np.arange(start, start + PIECE), shape[1])
            return (2 * row + column % 2) * 2 * shape[1] + 2 * column

        write_npy(folder / "map.npy", shape, np.int64, corners)


def measure(command, folder, piped, output=subprocess.DEVNULL):
    """Return the seconds that a command takes, and its peak resident bytes."""
    started = time.perf_counter()
    feeder = piped and subprocess.Popen(["cat", "in.npy"], cwd=folder, stdout=subprocess.PIPE)
    source = feeder.stdout if piped else subprocess.DEVNULL
    with subprocess.Popen(command, cwd=folder, stdin=source, stdout=output) as process:
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    if piped:
        feeder.stdout.close()
        feeder.wait()
    if status:
        raise click.ClickException(f"{shlex.join(command)} failed")
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def run_tensortool(case, folder):
    arguments = [*case.command.split(), "-" if case.piped else "in.npy", "-o", "out.npy", "--quiet"]
    seconds, peak = measure(TENSORTOOL + arguments, folder, case.piped)
    size = (folder / "out.npy").stat().st_size
    for name in ("out.npy", "i.npy"):
        (folder / name).unlink(missing_ok=True)
    return seconds, peak, size


def time_cat(case, folder, size):
    if case.piped:
        return measure(["cat"], folder, piped=True)[0]
    in_size = (folder / "in.npy").stat().st_size
    copies = round(size / in_size)
    with tempfile.TemporaryFile(dir=folder) as copy:
        seconds, _ = measure(["cat", *["in.npy"] * copies], folder, False, copy)
    return seconds * size / (copies * in_size)


def row(name, case, scale, repeats, parent):
    shape = (max(round(case.shape[0] * scale / 2), 1) * 2, *case.shape[1:])
    with tempfile.TemporaryDirectory(dir=parent) as path:
        folder = Path(path)
        write_inputs(folder, case, shape)
        in_size = (folder / "in.npy").stat().st_size
        ours, cats, peaks = [], [], []
        for _ in range(repeats):
            seconds, peak, out_size = run_tensortool(case, folder)
            ours.append(seconds)
            peaks.append(peak)
            cats.append(time_cat(case, folder, max(in_size, out_size)))
    # The first run may have compiled kernels, which takes time and memory of its own.
    megabytes, share = max(peaks[-repeats + 1 :]) / 1e6, min(cats) / min(ours)
    return (
        f"| {name} | {' x '.join(map(str, shape))}{', piped' * case.piped} | `{case.command}` "
        f"| {in_size / 1e9:.2f} | {out_size / 1e9:.2f} "
        f"| {megabytes:.0f}{' (missed)' * (megabytes >= MOST_MEGABYTES)} "
        f"| {min(ours):.2f} | {min(cats):.2f} "
        f"| {share:.0%}{' (missed)' * (share < LEAST_SHARE_OF_CAT)} |"
    )


@click.command(help=__doc__)
@click.option("--case", "names", type=click.Choice(list(CASES)), multiple=True)
@click.option("--scale", default=1.0, help="Multiply the length of each first axis by this.")
@click.option("--repeats", default=2, type=click.IntRange(2), help="The best time counts.")
@click.option("--folder", type=click.Path(exists=True), help="Where the files go; needs 6 GB.")
def main(names, scale, repeats, folder):
    print(
        "| Case | float32 input | Command | GB in | GB out | Peak MB | s | `cat` s | Throughput |"
    )
    print("|---|---|---|--:|--:|--:|--:|--:|--:|")
    for name in names or CASES:
        print(row(name, CASES[name], scale, repeats, folder), flush=True)


if __name__ == "__main__":
    main()
