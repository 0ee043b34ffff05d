"""Signals, kill -9 and full disks, with real processes."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest

import tensortool as tt
from tests.cli.arrays import noise, to_bytes
from tests.cli.processes import PATIENCE, shell, started, wait_until
from tests.support.posix import needs_posix

pytestmark = pytest.mark.usefixtures("cli")
POOL = "adaptive-maxpool in -o out --indices maps --threads 2 --size"


def temporaries():
    return list(Path().rglob("*.partial"))


def make_inputs(count):
    Path("in").mkdir()
    for number in range(count):
        np.save(f"in/{number}.npy", noise(32, 32, seed=number))


def check_pairs(sizes):
    """Return how many values there are, having checked each against its index map."""
    outputs = list(Path("out").glob("*.npy"))
    for path in outputs:
        values, indices = np.load(path), np.load(f"maps/{path.name}")
        assert len(values) in sizes
        expected = tt.adaptive_max_pool(np.load(f"in/{path.name}"), len(values), True)
        assert to_bytes(values, indices) == to_bytes(*expected)
    return len(outputs)


@needs_posix("signals")
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_ends_a_stalled_write_and_keeps_the_old_output(number, status):
    Path("out.npy").write_text("earlier")
    with started("unflatten --dim 0 --sizes 2,-1 -o out.npy") as process:
        process.stdin.write(to_bytes(np.arange(1000))[:-8])
        process.stdin.flush()
        wait_until(temporaries)
        process.send_signal(number)
        assert (process.wait(PATIENCE), process.stderr.read()) == (status, b"")
    assert (os.listdir(), Path("out.npy").read_text()) == (["out.npy"], "earlier")


@needs_posix("named pipes")
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)])
def test_a_job_that_is_stopped_while_replacing_outputs_can_be_resumed(cli, name, status):
    number = signal.Signals[name]
    make_inputs(300)
    assert cli(f"{POOL} 8").status == 0
    for path in sorted(Path("out").iterdir())[::2]:
        path.unlink()
    # Nobody writes to this input, so the job cannot end before the signal comes.
    os.mkfifo("stalled.npy")
    with started(f"{POOL} 4 stalled.npy --overwrite --report log") as process:
        wait_until(lambda: Path("log").exists() and Path("log").read_text().count("\n") > 20)
        process.send_signal(number)
        assert (process.wait(PATIENCE), process.stderr.read()) == (status, b"")
    assert number == signal.SIGKILL or not temporaries()
    check_pairs((4, 8))
    # Those that it had not replaced yet are another job's, until their inputs are newer.
    old = [path for path in Path("out").glob("*.npy") if len(np.load(path)) == 8]
    assert cli(f"{POOL} 4 --skip-existing").stderr.count("--overwrite") == len(old)
    assert check_pairs((4, 8)) == 300
    for path in old:
        os.utime(path, (1e9, 1e9))
    assert cli(f"{POOL} 4 --skip-existing").status == 0
    assert check_pairs((4,)) == 300


@needs_posix("signals")
def test_a_signal_that_the_caller_ignores_stays_ignored():
    def nohup():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    with started("unflatten --dim 0 --sizes 2,-1 -o out.npy", preexec_fn=nohup) as process:
        process.stdin.write(to_bytes(np.arange(1000))[:-8])
        process.stdin.flush()
        wait_until(temporaries)
        process.send_signal(signal.SIGHUP)
        # Pending signals arrive lowest first, so the status shows whether the first was taken.
        process.send_signal(signal.SIGTERM)
        assert process.wait(PATIENCE) == 143


def test_values_match_their_index_map_at_every_rename(cli, monkeypatch):
    make_inputs(1)
    assert cli(f"{POOL} 8").status == 0
    rename, seen = os.replace, []

    def rename_and_look(source, destination):
        rename(source, destination)
        if str(destination).endswith(".npy"):
            seen.append(
                {path.as_posix(): len(np.load(path)) for path in Path().glob("[mo]*/0.npy")}
            )

    monkeypatch.setattr(os, "replace", rename_and_look)
    assert cli(f"{POOL} 4 --overwrite").status == 0
    assert seen == [{"maps/0.npy": 4}, {"maps/0.npy": 4, "out/0.npy": 4}]


def test_what_kill_9_leaves_is_cleared_by_the_next_run(cli):
    line, data = "unflatten --dim 0 --sizes 2,-1 -o out.npy", to_bytes(np.arange(1000))
    with started(line) as process:
        process.stdin.write(data[:-8])
        process.stdin.flush()
        wait_until(temporaries)
    assert not Path("out.npy").exists()
    assert cli(line, stdin=data).status == 0
    assert os.listdir() == ["out.npy"]


@needs_posix("signals")
def test_a_full_disk_leaves_whole_pairs(cli):
    make_inputs(4)
    assert cli(f"{POOL} 2").status == 0
    Path("out/0.npy").unlink()

    def room_for_the_values_only():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500))

    with started(f"{POOL} 16 --overwrite", preexec_fn=room_for_the_values_only) as process:
        assert process.stderr.read().count(b"File too large") == 4
        assert process.wait(PATIENCE) == 1
    assert (check_pairs((2,)), temporaries()) == (3, [])
    assert cli(f"{POOL} 16 --skip-existing").stderr.count("--overwrite") == 3
    assert check_pairs((2, 16)) == 4


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
@pytest.mark.parametrize(
    "rest", ["> /dev/full", "-o /dev/full", "-o y.npy --report /dev/full", "--dry-run > /dev/full"]
)
def test_a_full_device(rest):
    np.save("x.npy", np.arange(4))
    result = shell(f"tensortool unflatten x.npy --dim 0 --sizes 2,2 {rest}")
    assert result.returncode == 1
    assert result.stderr.count(b"No space left") == 1
