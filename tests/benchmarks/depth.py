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
# Its `run_job` calls the tile kernel's machine code.
RUNTIME = os.path.join(PACKAGE, "backends", "cpu", "runtime.py")


def ours(frame):
    """Give the package's frames on a stack, innermost first."""
    while frame:
        if frame.f_code.co_filename.startswith(PACKAGE):
            yield frame.f_code
        frame = frame.f_back


def main():
    files, stacks = set(), set()

    def trace(frame, event, _):
        code = frame.f_code
        if event == "call" and code.co_filename.startswith(PACKAGE):
            stack = tuple(ours(frame))
            if not any(each.co_name == "<module>" for each in stack):
                files.add(code.co_filename)
            if (code.co_filename, code.co_name) == (RUNTIME, "run_job"):
                stacks.add(stack)

    with tempfile.TemporaryDirectory() as folder:
        job = "-r --short-side 64 --mode bilinear --antialias --threads 1 -q"
        sys.setprofile(trace)
        program(["upsample", str(PHOTOS), *job.split(), "-o", folder], standalone_mode=False)
        sys.setprofile(None)
    deepest = max(stacks, key=len)
    print(*sorted(os.path.relpath(file, PACKAGE) for file in files), sep="\n")
    print(" > ".join(code.co_qualname for code in reversed(deepest)))
    print(f"{len(files)} files; the kernel is {len(deepest)} calls deep")


if __name__ == "__main__":
    main()
