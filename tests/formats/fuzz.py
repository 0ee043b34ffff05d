"""Fuzz the parsers: every damaged file must give a result or a clean error.

    python -m tests.formats.fuzz --cases 5000 --seed 1 --keep faults/

Cases run in a child process, under caps on time and memory, so a crash or a hang is laid to its
case and the run goes on. The caps need Linux.
"""

import argparse
import collections
import contextlib
import json
import multiprocessing
import os
import random
import re
import shutil
import signal
import sys
import tempfile
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple

from click.testing import CliRunner

import tensortool as tt
from tensortool.cli.main import program
from tests.formats import mutations

MAX_MEMORY = 1 << 20  # what tensortool is told
MOST_BYTES = 2 << 30  # what the child is given
MOST_CPU_SECONDS = 10  # a busy machine does not use these up; enough to compile a kernel
MOST_SECONDS = 120  # for a hang that uses no CPU
READ, REFUSED = "read", "refused"
READ_ONLY = {"plain.safetensors": ".npy", "two.pnm": ".tif"}  # and what they are written as
SUFFIXES = [".png", ".jpg", ".tif", ".ome.tif", ".webp", ".avif", ".gif", ".bmp", ".jp2", ".exr"]
SUFFIXES += [".nii", ".zarr", ".ome.zarr"]


class Case(NamedTuple):
    path: Path
    lenient: bool
    by_command: bool
    other_suffix: str


def exercise(case):
    """Read a file, resize it, write it in its own format and another, and open what was written."""
    own = READ_ONLY.get(case.path.name) or "".join(case.path.suffixes)
    outputs = [case.path.with_name(name) for name in ("own" + own, "other" + case.other_suffix)]
    (_by_command if case.by_command else _by_library)(case, outputs)
    for output in filter(Path.exists, outputs):
        tt.load(output, keep_metadata=True)
    return READ if outputs[0].exists() else REFUSED


def _by_library(case, outputs):
    with _allowing_clean_errors():
        x = tt.load(case.path, keep_metadata=True, lenient=case.lenient, max_memory=MAX_MEMORY)
        resized = tt.interpolate(x, 5, threads=1)
        for output in outputs:
            with _allowing_clean_errors():
                tt.save(output, resized)


@contextlib.contextmanager
def _allowing_clean_errors():
    try:
        yield
    except tt.TensorToolError as error:
        if _is_unclean(str(error)):
            raise


def _by_command(case, outputs):
    """The second output is made from standard input, unless the case is a store."""
    reading = [f"--max-memory={MAX_MEMORY}", *["--lenient"] * case.lenient]
    _command("info", case.path, *reading)
    if (described := _command("info", "--json", case.path, *reading)).exit_code == 0:
        json.dumps(json.loads(described.stdout), allow_nan=False)
    data = case.path.read_bytes() if case.path.is_file() else None
    for input, output in zip([case.path, "-" if data else case.path], outputs, strict=True):
        resizing = ["--size=5", "--threads=1", "--keep-metadata", "-o", output]
        result = _command("upsample", input, *reading, *resizing, stdin=data)
        assert output.exists() == (result.exit_code == 0), result.stderr


def _command(*words, stdin=None):
    result = CliRunner().invoke(program, map(str, words), stdin, catch_exceptions=False, color=True)
    assert not _is_unclean(result.stderr), result.stderr
    assert "\x1b" not in result.output, f"a control code reaches the terminal: {result.output!r}"
    assert result.exit_code == 0 or result.stderr, "it failed in silence"
    return result


def _is_unclean(message):
    """Tell whether an exception got through, or the child's memory ran out despite MAX_MEMORY."""
    return re.search(r"unexpected \w+: |this is a bug|not enough memory", message)


def _serve(connection, work):
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("ignore")
    for stream in (1, 2):  # C libraries complain there
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    while True:
        if (task := connection.recv()) is None:
            return
        case, seconds = task
        signal.setitimer(signal.ITIMER_PROF, seconds)  # its signal ends even a loop in C
        try:
            connection.send(work(case))
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            connection.send(f"{error!a:.400} at {Path(frame.filename).name}:{frame.lineno}")


class Child(contextlib.AbstractContextManager):
    """Runs `work` on cases in another process, which is started again if a case ends it."""

    def __init__(self, work=exercise):
        self._work, self._process = work, None

    def run(self, case, seconds=MOST_CPU_SECONDS):
        """Return what `work` returns, or else what went wrong."""
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._connection, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs, self._work), daemon=True)
            self._process.start()
            theirs.close()
        self._connection.send((case, seconds))
        if not self._connection.poll(MOST_SECONDS):
            self._stop()
            return "a hang"
        try:
            return self._connection.recv()
        except EOFError:
            self._process.join()
            status = self._stop()
            return "a hang" if status == -signal.SIGPROF else f"a crash with status {status}"

    def _stop(self):
        process, self._process = self._process, None
        process.kill()
        process.join()
        self._connection.close()
        return process.exitcode

    def __exit__(self, *_):
        if self._process is not None:
            self._connection.send(None)
            self._process.join(MOST_CPU_SECONDS)
            self._stop()


def damage(path, chance):
    """Mutate a file, or one file of a store."""
    from tests.formats.specimens import MUTATIONS

    if path.is_dir():
        path = chance.choice(sorted(file for file in path.rglob("*") if file.is_file()))
    informed = MUTATIONS.get(path.suffix or path.name, mutations.of_bytes)
    mutate = informed if chance.random() < 0.75 else mutations.of_bytes
    path.write_bytes(mutate(path.read_bytes(), chance))


def campaign(cases, seed, keep, pattern=""):
    """Yield each case's name and outcome, first for the whole files. Faults are kept in `keep`."""
    from tests.formats import specimens  # here, so that the child starts without its libraries

    with tempfile.TemporaryDirectory() as temporary, Child() as child:
        whole, scratch = Path(temporary, "whole"), Path(temporary, "case")
        whole.mkdir()
        specimens.write_all(whole)
        paths = sorted(path for path in whole.iterdir() if re.search(pattern, path.name))
        for number in range(-len(paths), cases):
            original, chance = paths[number % len(paths)], random.Random(f"{seed}/{number}")
            lenient, by_command = chance.random() < 0.3, chance.random() < 0.3
            case = Case(scratch / original.name, lenient, by_command, chance.choice(SUFFIXES))
            scratch.mkdir()
            (shutil.copytree if original.is_dir() else shutil.copy)(original, case.path)
            if number >= 0:
                damage(case.path, chance)
            outcome = child.run(case)
            if number < 0 and outcome == REFUSED:
                outcome = "a whole file is refused"
            label = f"{seed}-{number}" if number >= 0 else "whole"
            name = label + "-lenient" * case.lenient + "-command" * case.by_command
            name += f"-to{case.other_suffix.replace('.', '-')}-{original.name}"
            if outcome not in (READ, REFUSED):
                keep.mkdir(parents=True, exist_ok=True)
                shutil.move(case.path, keep / name)
            shutil.rmtree(scratch)
            yield name, outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="which specimens, such as 'gif|exr'")
    parser.add_argument("--keep", type=Path, help="where the files that show a fault go")
    options = parser.parse_args()
    keep = options.keep or Path(tempfile.mkdtemp(prefix="fuzz-"))
    counts = collections.Counter(dict.fromkeys([READ, REFUSED, "faults"], 0))
    for name, outcome in campaign(options.cases, options.seed, keep, options.only):
        counts[outcome if outcome in (READ, REFUSED) else "faults"] += 1
        if outcome not in (READ, REFUSED):
            print(f"{keep / name}: {outcome}", flush=True)
    print(", ".join(f"{count} {kind}" for kind, count in counts.items()))
    return int(counts["faults"] > 0)


if __name__ == "__main__":
    sys.exit(main())
