"""Time whole commands beside the scripts that people would write instead.

    python -m tests.benchmarks.commands [ROW...] [--photo FILE] [--runs N] [--share F]

Every contender is a fresh process. They take turns, after one untimed run that fills the
bytecode, kernel and page caches, and each one's best time counts.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
from PIL import Image

from tensortool.backends.cpu.compile import target

PYTHON = shlex.quote(sys.executable)
TENSORTOOL = shlex.quote(str(Path(sys.executable).with_name("tensortool")))
PHOTO = Path(os.environ.get("TENSORTOOL_CORPUS", "."), "exif-orientation", "Landscape_1.jpg")
SAMPLE = shlex.quote(str(Path(__file__).parents[2] / "samples" / "picture.png"))
MANUAL_TESTS = Path(__file__).parents[1] / "test_docs.py"

IMPORT_TORCH = f"{PYTHON} -c 'import torch'"
IMPORTS = "import numpy, click"
TORCH = """
import numpy, torch
x = torch.from_numpy(numpy.load("in.npy"))
y = torch.nn.functional.interpolate(x, scale_factor=2, mode="bilinear")
numpy.save("out/y.npy", y.numpy())
"""
OPENCV = """
import cv2, numpy
x = numpy.load("in.npy")
n, c, h, w = x.shape
y = numpy.empty((n, c, 2 * h, 2 * w), x.dtype)
for plane, result in zip(x.reshape(-1, h, w), y.reshape(-1, 2 * h, 2 * w)):
    cv2.resize(plane, (2 * w, 2 * h), result, interpolation=cv2.INTER_LINEAR)
numpy.save("out/y.npy", y)
"""
# At tensortool's JPEG quality, with a file on each core.
VIPS_THUMBNAILS = """
import os, pyvips
from concurrent.futures import ThreadPoolExecutor
def shrink(name):
    pyvips.Image.thumbnail(f"in/{name}", 384, height=256).jpegsave(f"out/{name}", Q=95)
with ThreadPoolExecutor(os.cpu_count()) as pool:
    list(pool.map(shrink, os.listdir("in")))
"""
VIPS_ENLARGE = """
import pyvips
image = pyvips.Image.new_from_file("in.jpg", access="sequential")
image.resize(2, kernel="cubic").pngsave("out/y.png", {})
"""
# Saves each picture at the size that the expression gives, on two processes.
OPENCV_DIRECTORY = """
import cv2, multiprocessing, os
cv2.setNumThreads(1)
def resize(name):
    x = cv2.imread("in/" + name)
    h, w = x.shape[:2]
    cv2.imwrite("out/" + name, cv2.resize(x, {}), {})
with multiprocessing.get_context("fork").Pool(2) as pool:
    pool.map(resize, os.listdir("in"), 32)
"""
# The command, and then the CPU time of its own process after its imports.
TIMED = """
import atexit, pathlib, time
import tensortool.__main__, tensortool.batch.processes, tensortool.cli.job
start = time.process_time()
atexit.register(lambda: pathlib.Path("cpu").write_text(str(time.process_time() - start)))
tensortool.__main__.main()
"""


class Run(NamedTuple):
    seconds: float
    peak_megabytes: float


class Bench(NamedTuple):
    folder: Path
    photo: Path
    runs: int
    share: float

    def count(self, files):
        return max(int(files * self.share), 1)

    def run(self, line):
        shutil.rmtree(self.folder / "out", ignore_errors=True)
        (self.folder / "out").mkdir()
        # Everyone gets cached bytecode, and tensortool's default of one BLAS thread.
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "OPENBLAS_NUM_THREADS": "1"}
        started = time.perf_counter()
        process = subprocess.Popen(shlex.split(line), cwd=self.folder, env=env)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise click.ClickException(f"this failed: {line}")
        return Run(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)

    def race(self, arguments, *scripts, rounds=1, cores=(None,)):
        """Return the best seconds of each command on so many cores, and then of each script."""
        commands = [arguments] if isinstance(arguments, str) else arguments
        lines = [f"{on_cores(n)} {TENSORTOOL} {each} --quiet" for each in commands for n in cores]
        lines += [f"{PYTHON} -c {shlex.quote(script)}" for script in scripts]
        times = [[self.run(line).seconds for line in lines] for _ in range(1 + rounds * self.runs)]
        return np.min(times[1:], axis=0)

    def save_floats(self, *shape):
        planes = np.lib.format.open_memmap(self.folder / "in.npy", "w+", np.float32, shape)
        np.random.default_rng(0).random(dtype=np.float32, out=planes)

    def save_crops(self, count, suffix, least, most):
        """Fill a directory with parts of the photograph, of random shapes."""
        (self.folder / "in").mkdir()
        random = np.random.default_rng(0)
        with Image.open(self.photo) as image:
            photo = image.convert("RGB").resize((1200, 800))
        for number in range(count):
            width, height = random.integers(least, most + 1, 2)
            left, top = random.integers(0, (1200 - width, 800 - height))
            crop = photo.crop((left, top, left + width, top + height))
            crop.save(self.folder / f"in/{number}.{suffix}", quality=90)

    def save_photo(self, name):
        path = self.folder / name
        with Image.open(self.photo) as image:
            if (image.format, image.size) == ("JPEG", (1800, 1200)):
                return shutil.copyfile(self.photo, path)
            image.convert("RGB").resize((1800, 1200)).save(path, quality=90)
        return path


def on_cores(count):
    cores = sorted(os.sched_getaffinity(0))[:count] if count else ()
    return f"taskset -c {','.join(map(str, cores))}" if cores else ""


def faster(label, ours, peer, theirs, least):
    ratio = theirs / ours
    times = f"{ours * 1000:,.0f} ms", f"{peer}: {theirs * 1000:,.0f} ms"
    return label, *times, f"{ratio:.2f}x as fast", f"at least {least}x", ratio >= least


def small(bench):
    label = "1,3,224,224 float32, 2x bilinear"
    bench.save_floats(1, 3, 224, 224)
    arguments = "upsample in.npy --scale-factor 2 --mode bilinear -o out/y.npy"
    ours, floor = bench.race(arguments, IMPORTS, rounds=4)
    times = f"{ours * 1000:.0f} ms", f"`{IMPORTS}`: {floor * 1000:.0f} ms"
    yield label, *times, f"{ours / floor:.2f}x the time", "at most 1.8x", ours / floor <= 1.8
    ours, torch = bench.race(arguments, TORCH)
    yield faster(label, ours, "PyTorch", torch, 8)


def large(bench):
    bench.save_floats(8, 3, 1080, 1920)
    ours, theirs = bench.race(
        "upsample in.npy --scale-factor 2 --mode bilinear -o out/y.npy", OPENCV
    )
    yield faster("8,3,1080,1920 float32, 2x bilinear", ours, "NumPy and OpenCV", theirs, 1.2)


def thumbnails(bench):
    (bench.folder / "in").mkdir()
    first = bench.save_photo("in/0.jpg")
    for number in range(1, 100):
        shutil.copyfile(first, first.with_stem(str(number)))
    arguments = "upsample in --short-side 256 --mode bilinear --antialias -o out"
    ours, theirs = bench.race(arguments, VIPS_THUMBNAILS)
    yield faster("100 JPEGs of 1800x1200 to short side 256", ours, "libvips", theirs, 1)


def jpegs(bench):
    """The script does not antialias, so the second row is the one that does the same work."""
    count = bench.count(3000)
    bench.save_crops(count, "jpg", 280, 600)
    label = f"{count:,} JPEGs of 280 to 600 a side, to short side 256"
    size, quality = "(256 * w // min(h, w), 256 * h // min(h, w))", "[cv2.IMWRITE_JPEG_QUALITY, 85]"
    plain = "upsample in -o out --short-side 256 --mode bilinear --quality 85"
    commands = f"{plain} --antialias", plain, "resize in -o out --short-side 256 --quality 85"
    *ours, theirs = bench.race(commands, OPENCV_DIRECTORY.format(size, quality))
    names = "antialiased", "not antialiased", "by `resize`, in Lanczos"
    for name, seconds, least in zip(names, ours, (1.05, 1.05, 1), strict=True):
        yield faster(f"{label}, {name}", seconds, "OpenCV on two processes", theirs, least)


def pngs(bench):
    count = bench.count(10_000)
    bench.save_crops(count, "png", 32, 32)
    label, script = f"{count:,} PNGs of 32x32, to 64x64", OPENCV_DIRECTORY.format((64, 64), [])
    arguments = "upsample in -o out --size 64 --mode bilinear"
    two, one, theirs = bench.race(arguments, script, cores=(2, 1))
    yield faster(label, two, "OpenCV on two processes", theirs, 1)
    yield faster(label, two, "on one core", one, 1.6)
    bench.run(f"{PYTHON} -c {shlex.quote(TIMED)} upsample in -o out --size 64 --quiet")
    each = float((bench.folder / "cpu").read_text()) / count * 1e6
    yield label, f"{each:.0f} µs", "", "parent's CPU time a file", "under 40 µs", each < 40


def camera(bench):
    """Both decode at a reduced size, finish with Lanczos, and write at quality 95."""
    (bench.folder / "in").mkdir()
    count, first = bench.count(100), bench.folder / "in/0.jpg"
    with Image.open(bench.photo) as image:
        image.convert("RGB").resize((4242, 2828)).save(first, quality=90)
    for number in range(1, count):
        shutil.copyfile(first, first.with_stem(str(number)))
    arguments = "resize in --short-side 256 -o out"
    ours, theirs = bench.race(arguments, VIPS_THUMBNAILS)
    yield faster(
        f"{count} JPEGs of 12 megapixels to 256, by `resize`", ours, "libvips", theirs, 1.1
    )


def cold(bench):
    """A first job. It compiles, unless this installation came with kernels."""
    arguments = f"resize {SAMPLE} --short-side 200 -o out/y.png --quiet"
    lines = f"env XDG_CACHE_HOME={bench.folder}/out {TENSORTOOL} {arguments}", IMPORT_TORCH
    times = [[bench.run(line).seconds for line in lines] for _ in range(1 + bench.runs)]
    ours, torch = np.min(times[1:], axis=0)
    yield faster("A first job, with an empty cache", ours, "`import torch`", torch, 1)


def precompiled(bench):
    """Run the manual's examples after `precompile`. Only a kernel that is missing needs Numba."""
    cached, manual = f"env XDG_CACHE_HOME={bench.folder}", shlex.quote(str(MANUAL_TESTS))
    bench.run(f"{cached} {TENSORTOOL} precompile --level {target.current().name} --quiet")
    kernels = set(bench.folder.rglob("*.o"))
    bench.run(f"{cached} {PYTHON} -m pytest -qq {manual} -k test_examples")
    missing = " ".join(sorted(path.stem for path in set(bench.folder.rglob("*.o")) - kernels))
    label = "The manual's examples, after `precompile`"
    yield label, f"{len(kernels)} kernels", "", f"compiled {missing or 'none'}", "none", not missing


def png(bench):
    bench.save_photo("in.jpg")
    arguments = "upsample in.jpg --scale-factor 2 --mode bicubic -o out/y.png"
    label, scripts = "A 1800x1200 JPEG, 2x bicubic, to PNG", ("", "compression=1, filter='up'")
    ours, default, fastest = bench.race(arguments, *map(VIPS_ENLARGE.format, scripts))
    yield faster(label, ours, "libvips", default, 1.2)
    yield faster(label, ours, "libvips at compression 1", fastest, 1.2)


def tiny(bench):
    bench.save_floats(8, 8)
    tenth = bench.count(10_000)
    data = (bench.folder / "in.npy").read_bytes()
    for number in range(10 * tenth):
        path = bench.folder / "in" / str(number // tenth) / f"{number}.npy"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    line = f"{TENSORTOOL} upsample --scale-factor 2 --mode bilinear --recursive --quiet -o out"
    _, few, many = (bench.run(f"{line} {inputs}") for inputs in ("in.npy", "in/0", "in"))
    label, ratio, peak = (
        f"{10 * tenth:,} tiny files",
        many.seconds / few.seconds,
        many.peak_megabytes,
    )
    times = f"{many.seconds:.1f} s", f"a tenth of them: {few.seconds:.1f} s"
    yield label, *times, f"{ratio:.1f}x the time", "in proportion (12x at most)", ratio <= 12
    peaks = f"{peak:.0f} MB", f"a tenth of them: {few.peak_megabytes:.0f} MB"
    yield label, *peaks, "peak memory of any process", "under 150 MB", peak < 150


ROWS = {
    row.__name__: row
    for row in (tiny, small, cold, precompiled, large, thumbnails, png, jpegs, pngs, camera)
}


@click.command(help=__doc__)
@click.argument("rows", nargs=-1, type=click.Choice(list(ROWS)))
@click.option("--photo", type=click.Path(path_type=Path), default=PHOTO, help="A real photograph.")
@click.option("--runs", default=5, show_default=True, help="Timed runs of each contender.")
@click.option("--share", default=1.0, help="Of the files in each directory, for a short run.")
def main(rows, photo, runs, share):
    rows = rows or tuple(ROWS)
    if set(rows) - {"tiny", "small", "cold", "precompiled", "large"} and not photo.exists():
        raise click.UsageError("the picture rows need a photograph: pass --photo")
    print("| Command | tensortool | Beside | Result | Target | Met |\n|---|---|---|---|---|---|")
    # A child's peak memory counts its parent's, so `tiny` goes before this process grows.
    for name in sorted(rows, key=list(ROWS).index):
        with tempfile.TemporaryDirectory() as folder:
            for *cells, met in ROWS[name](Bench(Path(folder), photo.resolve(), runs, share)):
                print(f"| {' | '.join(cells)} | {'yes' if met else 'NO'} |", flush=True)


if __name__ == "__main__":
    main()
