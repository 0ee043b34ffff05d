"""Jobs of several files, which run in worker processes."""

import contextlib
import json
import os
import platform
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import zarr

from tests.cli.processes import PATIENCE, environment, shell, started, wait_until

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


def run(line, before=""):
    """Run the real command after some Python, whose patches a forked worker inherits."""
    script = f"{before}\nfrom tensortool.__main__ import main\nmain()"
    command = [sys.executable, "-c", script, *line.split()]
    return subprocess.run(command, env=environment(), capture_output=True, text=True)


@on_linux
@pytest.mark.parametrize("output", ["out", "in --overwrite"])
@pytest.mark.parametrize(
    ("numbers", "length"), [((76, 77), 4), (range(60, 99), 4), ((77, 78, 79), 5 << 20)]
)
def test_a_crash_fails_alone_in_any_job_and_no_input_is_done_twice(output, numbers, length):
    os.mkdir("in")
    for number in numbers:
        np.save(f"in/{number:03}", np.zeros(length, np.float32))
    result = run(f"{FOLD} -o {output}", CRASHING.removesuffix("main()\n"))
    assert (result.returncode, result.stderr.count("error:")) == (1, 1)
    for number in set(numbers) - {77}:
        assert np.load(f"{output.split()[0]}/{number:03}.npy").shape == (2, length // 2)
    assert np.load("in/077.npy").shape == (length,)


# One worker dies at the worst moment: while a store is moved aside, or half-way through a result.
DYING = """
import os, signal
from multiprocessing import connection, parent_process
from tensortool.system import native
def die_once():
    if parent_process() and not os.path.exists("died"):
        open("died", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
replace, send = native.replace, connection.Connection._send
def replacing(source, destination):
    replace(source, destination)
    if str(destination).endswith("old"):
        die_once()
def sending(self, data):
    send(self, data[:10])
    if len(data) > 20_000:
        die_once()
    send(self, data[10:]) if data[10:] else None
native.replace, connection.Connection._send = replacing, sending
"""


@on_linux
def test_a_store_outlives_a_worker_that_dies_while_replacing_it():
    for name in "ab":
        zarr.create_array(f"in/{name}.zarr", data=np.arange(4))
    assert (run(f"{FOLD} -o in --overwrite", DYING).returncode, os.path.exists("died")) == (0, True)
    assert [zarr.open(store)[:].tolist() for store in Path("in").iterdir()] == [
        [[0, 1], [2, 3]]
    ] * 2


@on_linux
def test_a_worker_may_die_while_it_sends_a_result():
    for name in "ab":
        np.save(name, np.ones((200, 200), np.uint8))
    result = run("prepare a.npy b.npy --labels -o both.npy", DYING)
    assert (result.returncode, os.path.exists("died"), np.load("both.npy").all()) == (0, True, True)


@pytest.mark.usefixtures("inputs")
def test_fail_fast_stops_the_workers_within_their_groups():
    Path("in/100.npy").write_text("damaged")
    result = run(f"{FOLD} --threads 1 --fail-fast")
    assert "100 files written" in result.stderr
    assert "1 failed, 99 not started" in result.stderr


@pytest.mark.usefixtures("inputs")
def test_threads_serve_where_no_process_can_start():
    result = run(FOLD, "import sys; sys.modules['multiprocessing.synchronize'] = None")
    assert (result.returncode, np.load("out/003.npy").shape) == (0, (2, 2))


@on_linux
def test_inputs_may_be_the_command_s_own_descriptors():
    np.save("x.npy", np.zeros((2, 2, 3), np.uint8))
    result = shell("tensortool prepare --layout HWC <(cat x.npy) <(cat x.npy) -o both.npy")
    assert (result.returncode, len(np.load("both.npy"))) == (0, 2)


@pytest.mark.parametrize("workers", ["fork", "spawn", "threads"])
def test_a_stream_keeps_the_order_of_its_inputs(workers):
    os.mkdir("in")
    for number in range(30):
        side = 2 if number else 1500  # the first takes longest
        np.save(f"in/{number:03}", np.full((side, side), number, np.uint8))
    before = {
        "fork": "",
        "spawn": "from tensortool.system import native; native.FORKS_SAFELY = False",
        "threads": "import sys; sys.modules['multiprocessing.synchronize'] = None",
    }
    before = f"import os; os.dup2(os.open('all', os.O_WRONLY | os.O_CREAT), 1); {before[workers]}"
    assert run("prepare in --labels --size 2,2 --threads 3", before).returncode == 0
    with open("all", "rb") as stream:
        assert [np.load(stream)[0, 0] for _ in range(30)] == list(range(30))


# Each worker logs when it reads an array's values.
TIMED = """
import os, time
preadv = os.preadv
def timed(descriptor, buffers, position):
    if position:
        start = time.monotonic()
        time.sleep(0.005)
        with open("spans", "a") as log:
            print(start, time.monotonic(), file=log)
    return preadv(descriptor, buffers, position)
os.preadv = timed
"""


@on_linux
def test_workers_share_the_memory_limit():
    os.mkdir("in")
    for number in range(20):
        np.save(f"in/{number:03}", np.zeros(250, np.uint8))
    assert run(f"{FOLD} --max-memory 1000", TIMED).returncode == 0
    times = np.ravel(sorted(np.loadtxt("spans").tolist()))
    assert len(times) == 40
    assert (np.diff(times) >= 0).all()


# Each worker logs how much more it holds after an array of 24 MiB has been freed.
MEASURED = """
import os, pathlib, numpy
def resident():
    return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
replace = os.replace
def measured(*paths):
    before = resident()
    for _ in range(3):
        numpy.ones(24 << 20, "u1")
    with open("kept", "a") as log:
        print(resident() - before, file=log)
    replace(*paths)
os.replace = measured
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators have other habits")
def test_a_worker_gives_back_the_memory_that_the_next_one_needs():
    os.mkdir("in")
    for number in range(2):
        np.save(f"in/{number}", np.zeros(4))
    assert run(f"{FOLD} --max-memory 32M", MEASURED).returncode == 0
    assert np.loadtxt("kept").max() < 8 << 20


@on_linux
def test_a_file_is_not_timed_while_it_waits_for_others():
    os.mkdir("in")
    for number in range(60):
        np.save(f"in/{number:03}", np.zeros(4))
    started = time.monotonic()
    assert run(f"{FOLD} --threads 1 --report log", TIMED).returncode == 0
    seconds = [line["seconds"] for line in read_report()]
    assert min(seconds) >= 0.005
    assert sum(seconds) <= time.monotonic() - started
