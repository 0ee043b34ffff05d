"""Count the package's files that a folder of JPEGs runs through, and its calls down to a kernel.

python -m tests.benchmarks.depth
"""

import os
import sys
import tempfile
from pathlib import Path

import tensortool
from tensortool.cli.main import program

PACKAGE = os.path.dirname(tensortool.__file__)
PHOTOS = Path(__file__).parents[2] / "samples" / "photos"
# The function that calls the tile kernel's machine code.
LAUNCH = os.path.join(PACKAGE, "backends", "cpu", "runtime.py"), "run_job"


def ours(frame):
    """Give the package's frames on a stack, innermost first. A worker's begins at its fork."""
    while frame and frame.f_code.co_name != "_bootstrap":
        if frame.f_code.co_filename.startswith(PACKAGE):
            yield frame.f_code
        frame = frame.f_back


def traced(source, folder):
    """Return the files that a job calls into, and its deepest way to the kernel."""
    log, seen = Path(folder, "log"), set()
    log.write_text("")

    def record(line):
        if line not in seen:
            seen.add(line)
            with log.open("a") as file:  # forked workers write here too
                print(line, file=file)

    def trace(frame, event, _):
        code = frame.f_code
        if event == "call" and code.co_filename.startswith(PACKAGE):
            stack = tuple(ours(frame))
            if not any(each.co_name == "<module>" for each in stack):
                record(os.path.relpath(code.co_filename, PACKAGE))
            if (code.co_filename, code.co_name) == LAUNCH:
                record(" > ".join(each.co_qualname for each in reversed(stack)))

    job = "-r --short-side 64 --mode bilinear --antialias --threads 1 -q --overwrite"
    sys.setprofile(trace)
    program(["upsample", str(source), *job.split(), "-o", folder], standalone_mode=False)
    sys.setprofile(None)
    lines = set(log.read_text().splitlines())
    ways = [line.split(" > ") for line in lines if " > " in line]
    return sorted(line for line in lines if " > " not in line), max(ways, key=len)


def main():
    with tempfile.TemporaryDirectory() as folder:
        files, way = traced(PHOTOS, folder)
        _, lone_way = traced(PHOTOS / "sky" / "balloon.jpg", folder)
    print(*files, " > ".join(way), sep="\n")
    print(
        f"{len(files)} files; the kernel is {len(way)} calls deep, or {len(lone_way)} for one file"
    )


if __name__ == "__main__":
    main()
