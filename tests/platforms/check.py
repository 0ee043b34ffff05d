"""Runs the same jobs here and through `.ci/on`, and fails unless they give the same bytes.

python -m tests.platforms.check arm|windows
"""

import io
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from tests.cli.processes import PATIENCE, wait_until
from tests.platforms.results import noise

ROOT = Path(__file__).parents[2]
COMMAND = ("-m", "tensortool")
# The command falls back on threads where it can start no processes. Here it must not.
WITHOUT_THREADS = (
    "-c",
    "from tensortool.__main__ import main; from tensortool.batch import threads;"
    "del threads.ThreadRunner.map; main()",
)
ENLARGE = ("--scale-factor", "3", "--mode", "bicubic")


def table(python, folder):
    lines = python("-m", "tests.platforms.results").decode().splitlines()
    return dict(line.split("\t") for line in lines)


def first_job(python, folder):
    python(*COMMAND, "upsample", "samples/picture.png", *ENLARGE, "-o", folder / "enlarged.png")
    return {"enlarged.png": (folder / "enlarged.png").read_bytes()}


def directory_job(python, folder):
    inputs, outputs = folder / "in", folder / "out"
    (inputs / "deep").mkdir(parents=True)
    for number, pixels in enumerate(noise((80, 40, 50, 3), "uint8")):
        Image.fromarray(pixels).save(inputs / ("deep" * (number % 2)) / f"{number}.png")
    python(*WITHOUT_THREADS, "upsample", inputs, "-r", *ENLARGE, "--threads", "2", "-o", outputs)
    written = {str(path.relative_to(outputs)): path for path in outputs.rglob("*")}
    return {name: path.read_bytes() for name, path in written.items() if path.is_file()}


def pipe(python, folder):
    """A stream in text mode would stop at the first byte, and change the others."""
    pixels = noise((40, 50, 3), "uint8")
    pixels[0, 0] = list(b"\x1a\r\n")
    np.save(stream := io.BytesIO(), pixels)
    options = (*ENLARGE, "--layout", "HWC")
    return {"output": python(*COMMAND, "upsample", *options, stdin=2 * stream.getvalue())}


def interrupt(python, folder):
    """Ctrl-C while an output is half written, and the input has stalled."""
    np.save(stream := io.BytesIO(), np.arange(1000))
    (folder / "out.npy").write_text("earlier")
    fold = ("unflatten", "--dim", "0", "--sizes", "2,-1", "-o", folder / "out.npy")
    with python.start(*COMMAND, *fold, stderr=subprocess.STDOUT) as process:
        process.stdin.write(stream.getvalue()[:-8])
        process.stdin.flush()
        wait_until(lambda: list(folder.glob("*.partial")))
        process.send_signal(signal.SIGINT)
        ending = {"status": process.wait(PATIENCE), "messages": process.stdout.read()}
    return ending | {path.name: path.read_bytes() for path in folder.iterdir()}


class Python:
    def __init__(self, *interpreter):
        self._interpreter = interpreter

    def start(self, *arguments, **settings):
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        return subprocess.Popen([*self._interpreter, *arguments], cwd=ROOT, **pipes, **settings)

    def __call__(self, *arguments, stdin=b""):
        with self.start(*arguments) as process:
            output, _ = process.communicate(stdin)
        assert process.returncode == 0, output
        return output


def main(platform):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    here, there = Python(sys.executable), Python(ROOT / ".ci/on", platform)
    print(there(*COMMAND, "doctor").decode(), flush=True)
    failed = False
    for job in (table, first_job, directory_job, pipe, interrupt):
        started = time.monotonic()
        with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
            expected, found = job(here, Path(ours)), job(there, Path(theirs))
        assert expected
        wrong = sorted(name for name in expected | found if expected.get(name) != found.get(name))
        verdict = f"DIFFERENT: {', '.join(wrong)}" if wrong else f"{len(found)} the same"
        print(f"{job.__name__}: {verdict} ({time.monotonic() - started:.0f} s)", flush=True)
        failed |= bool(wrong)
    return failed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
