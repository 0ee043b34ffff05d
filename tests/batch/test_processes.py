"""Directories of many small files, which run in worker processes."""

import contextlib
import functools
import json
import multiprocessing
import os
import platform
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from tensortool.batch import local, processes
from tensortool.batch.job import Batch, Files, Outcome
from tensortool.core.resources import Resources, ignore
from tests.cli.processes import PATIENCE, environment, started, wait_until

pytestmark = pytest.mark.usefixtures("cli")
COUNT = 200
FOLD = "unflatten in -o out --dim 0 --sizes 2,-1 --threads 2"
# The command, with a reader that crashes on one file, after its output has been begun.
CRASHING = """
import os, signal
from tensortool.__main__ import main
preadv, poison = os.preadv, os.stat("in/077.npy").st_ino
def crash(descriptor, buffers, position):
    if position and os.fstat(descriptor).st_ino == poison:
        os.kill(os.getpid(), signal.SIGKILL)
    return preadv(descriptor, buffers, position)
os.preadv = crash
main()
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")


@pytest.fixture
def inputs(cli):
    os.mkdir("in")
    for number in range(COUNT):
        np.save(f"in/{number:03}", np.full(4, number))


def read_report():
    return [json.loads(line) for line in Path("log").read_text().splitlines()]


@on_linux
@pytest.mark.usefixtures("inputs")
def test_a_file_that_kills_its_worker_fails_alone():
    line = [sys.executable, "-c", CRASHING, *FOLD.split(), "--report", "log"]
    result = subprocess.run(line, env=environment(), capture_output=True, text=True)
    assert result.returncode == 1
    assert "in/077.npy: the process that worked on it died" in result.stderr
    assert f"{COUNT - 1} files written" in result.stderr
    assert sorted(os.listdir("out")) == [f"{n:03}.npy" for n in range(COUNT) if n != 77]
    assert np.load("out/078.npy").tolist() == [[78, 78], [78, 78]]
    assert sorted(line["input"] for line in read_report()) == sorted(map(str, Path().glob("in/*")))


@on_linux
def test_a_crash_costs_a_batch_only_its_own_row(cli):
    os.mkdir("in")
    for number in range(80):
        np.save(f"in/{number:03}", np.full((2, 2, 3), number, np.uint8))
    job = "prepare in --layout HWC --size 2,2 --dtype uint8 -o all.npy --threads 2"
    line = [sys.executable, "-c", CRASHING, *job.split()]
    result = subprocess.run(line, env=environment(), capture_output=True, text=True)
    assert result.stderr.count("error") == 1
    assert np.load("all.npy")[:, 0, 0, 0].tolist() == [n for n in range(80) if n != 77]


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


@on_linux
@pytest.mark.usefixtures("inputs")
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGKILL", -9)])
def test_no_worker_outlives_the_command(name, status):
    number = signal.Signals[name]
    os.mkfifo("stalled.npy")
    with started(f"{FOLD} stalled.npy") as process, open("stalled.npy", "wb", 0) as stalled:
        stalled.write(Path("in/000.npy").read_bytes()[:-8])
        wait_until(
            lambda: len(os.listdir("out")) == len(list(Path().glob("out/*.npy"))) + 1 > COUNT
        )
        workers = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        assert len(workers) == 2
        process.send_signal(number)
        assert (process.wait(PATIENCE), process.stderr.read()) == (status, b"")
        wait_until(lambda: not any(map(is_running, workers)))
    assert not list(Path().rglob("*.partial"))


@pytest.mark.usefixtures("inputs")
def test_fail_fast_stops_the_workers_within_their_groups(cli):
    Path("in/100.npy").write_text("damaged")
    result = cli(f"{FOLD} --threads 1 --fail-fast")
    assert "100 files written" in result.stderr
    assert "1 failed, 99 not started" in result.stderr


@pytest.mark.usefixtures("inputs")
@pytest.mark.parametrize("output", ["in --overwrite", "out"])
def test_threads_serve_where_inputs_are_replaced_or_no_pool_starts(cli, monkeypatch, output):
    def refuse(*_):
        assert output == "out"
        raise OSError("no semaphores")

    monkeypatch.setattr(processes, "ProcessPool", refuse)
    assert cli(f"{FOLD} -o {output}").status == 0
    assert np.load(f"{output.split()[0]}/003.npy").shape == (2, 2)


def hold_memory(size, files, _resources, _executor):
    yield 0
    gate = processes._shared.gates.arrays
    held, start = gate.acquire(size), time.monotonic()
    time.sleep(0.005)
    span = start, time.monotonic()
    gate.release(held)
    return Outcome(files, result=span)


def slow_first(files, _resources, _executor):
    yield 0
    time.sleep(0.1 if files.input == "0" else 0)
    return Outcome(files, result=int(files.input))


FILES = [Files(str(number), "") for number in range(30)]


@pytest.mark.parametrize("method", sorted({*multiprocessing.get_all_start_methods()} - {"fork"}))
def test_workers_share_the_memory_limit_and_keep_the_order(method, monkeypatch):
    monkeypatch.setattr(processes, "_context", lambda: multiprocessing.get_context(method))
    ordered, spans = [], []
    with processes.ProcessPool(Resources(max_memory=1000), 2) as pool:
        pool.run_files(Batch(slow_first, in_order=True), FILES, ordered.append)
        pool.run_files(Batch(functools.partial(hold_memory, 500)), FILES, spans.append)
    assert [outcome.result for outcome in ordered] == list(range(30))
    times = np.ravel(sorted(outcome.result for outcome in spans))
    assert len(times) == 60
    assert (np.diff(times) >= 0).all()


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def memory_kept(files, _resources, _executor):
    yield 0
    before = resident_bytes()
    for _ in range(3):
        np.ones(24 << 20, np.uint8)
    return Outcome(files, result=resident_bytes() - before)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators have other habits")
def test_a_worker_gives_back_the_memory_that_the_next_one_needs(monkeypatch):
    monkeypatch.setattr(processes, "_context", lambda: multiprocessing.get_context("spawn"))
    outcomes = []
    with processes.ProcessPool(Resources(max_memory=32 << 20), 1) as pool:
        pool.run_files(Batch(memory_kept), FILES[:1], outcomes.append)
    assert outcomes[0].result < 8 << 20


def test_threads_keep_the_order_too():
    outcomes, device = [], local.DeviceChooser(Resources("cpu"), 1, ignore)
    with local.local_runner(Resources(threads=3), device, FILES, may_repeat=True) as run:
        run(Batch(slow_first, in_order=True), FILES, outcomes.append)
    assert [outcome.result for outcome in outcomes] == list(range(30))
