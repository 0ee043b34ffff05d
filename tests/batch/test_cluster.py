"""--scheduler, against a real scheduler and real workers."""

import json
import operator
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import dask.array
import numpy as np
import pytest
from distributed import Client

import tensortool as tt
from tensortool.batch import cluster
from tensortool.core.resources import Resources
from tensortool.errors import FileError, OptionError
from tests.batch.dask_processes import LoopbackCluster, wait_until
from tests.cli.arrays import noise
from tests.execute.cases import assert_same_bits

pytestmark = pytest.mark.xdist_group("cluster")

# Makes bands of 256 KiB, so that a few MB are many tasks.
SMALL_BANDS = "--max-memory", "4M"
# Makes a worker stop in its first task, once that has opened a temporary, and say so.
STALLING = """
import pathlib, sys, threading
def stall(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".partial"):
        pathlib.Path({flag!r}).touch()
        threading.Event().wait()
sys.addaudithook(stall)
"""


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    with LoopbackCluster(tmp_path_factory.mktemp("cluster")) as running:
        running.add_workers(1)
        yield running


@pytest.fixture
def start(processes, tmp_path):
    def start(*arguments):
        command = [sys.executable, "-m", "tensortool", *arguments, "--scheduler", processes.address]
        return subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True)

    return start


@pytest.fixture
def run_killing_a_worker(processes, start, tmp_path_factory):
    def run(*arguments):
        flag = tmp_path_factory.mktemp("flag") / "stalled"
        (victim,) = processes.add_workers(1, "--preload", STALLING.format(flag=str(flag)))
        with start(*arguments) as job:
            wait_until(lambda: flag.exists() or job.poll() is not None)
            was_running = job.poll() is None
            processes.kill(victim)
            errors = job.stderr.read()
        assert (job.returncode, was_running) == (0, True), errors

    return run


def test_one_array_survives_a_killed_worker(run_killing_a_worker, tmp_path):
    x = noise(1500, 1000)
    np.save(tmp_path / "in.npy", x)
    pool = "adaptive-maxpool", "in.npy", "--size", "700,300", "--indices", "i.npy"
    run_killing_a_worker(*pool, "-o", "out.npy", *SMALL_BANDS)
    values, indices = tt.adaptive_max_pool(x, (700, 300), return_indices=True)
    assert_same_bits(np.load(tmp_path / "out.npy"), values)
    assert_same_bits(np.load(tmp_path / "i.npy"), indices)
    assert sorted(os.listdir(tmp_path)) == ["i.npy", "in.npy", "out.npy"]


def test_a_directory_survives_a_killed_worker_and_resumes(run_killing_a_worker, start, tmp_path):
    (tmp_path / "in").mkdir()
    inputs = {f"{n}.npy": noise(5, n + 1) for n in range(60)}
    for name, x in inputs.items():
        np.save(tmp_path / "in" / name, x)
    job = "upsample", "in", "-o", "out", "--size", "7,9", "--report", "report.jsonl"
    run_killing_a_worker(*job)
    assert sorted(os.listdir(tmp_path / "out")) == sorted(inputs)
    for name, x in inputs.items():
        assert_same_bits(np.load(tmp_path / "out" / name), tt.interpolate(x, (7, 9)))

    (tmp_path / "out" / "3.npy").unlink()
    (tmp_path / "in" / "bad.npy").write_bytes(b"")
    with start(*job, "--skip-existing") as resumed:
        assert "bad.npy: it is empty" in resumed.stderr.read()
    report = map(json.loads, (tmp_path / "report.jsonl").read_text().splitlines())
    assert resumed.returncode == 1
    assert sorted(line["status"] for line in report) == ["failed", "ok"] + ["skipped"] * 59


@pytest.fixture
def remotely(cli, processes):
    def run(*arguments, **streams):
        return cli(*arguments, "--scheduler", processes.address, *SMALL_BANDS, **streams)

    return run


@pytest.fixture
def submitted(monkeypatch):
    """The key of each task that this process gives to Dask."""
    keys, submit = [], Client.submit

    def recording(*arguments, **options):
        future = submit(*arguments, **options)
        keys.append(future.key)
        return future

    monkeypatch.setattr(Client, "submit", recording)
    return keys


@pytest.fixture
def assert_refused(cli):
    """Run a small job that must write nothing, and fail with this status and message."""
    np.save("x", noise(2, 2))

    def run(address, status, message, source="x.npy", output="out.npy"):
        before = sorted(os.listdir())
        result = cli("upsample --size 3", source, "-o", output, "--scheduler", address)
        assert sorted(os.listdir()) == before
        assert result.status == status
        assert re.search(message, result.stderr)

    return run


def test_every_operator_is_shared_out(remotely, submitted, monkeypatch):
    x = noise(6, 200, 300)
    values, indices = tt.adaptive_max_pool(x, (100, 150), return_indices=True)
    for name, array in {"x": x, "v": values, "i": indices}.items():
        np.save(name, array)
    jobs = {
        "upsample x.npy --size 9,310,170 --mode trilinear": tt.interpolate(
            x, (9, 310, 170), mode="trilinear"
        ),
        "adaptive-maxpool x.npy --size 2,1,3": tt.adaptive_max_pool(x, (2, 1, 3)),
        "max-unpool v.npy --indices i.npy --size 200,300": tt.max_unpool(values, indices, 2),
        "unflatten x.npy --dim 1 --sizes 8,25": x.reshape(6, 8, 25, 300),
    }
    # This process cannot read any values.
    monkeypatch.delattr("tensortool.system.native.read_at")
    for command, expected in jobs.items():
        result = remotely(*command.split(), "-o", "out.npy")
        assert result.status == 0, result.stderr
        assert_same_bits(np.load("out.npy"), expected)
        assert submitted
        submitted.clear()


def test_a_plane_is_unpooled_by_one_task(remotely, submitted):
    """Each further task would read all of the plane's indices again."""
    values, indices = tt.adaptive_max_pool(noise(900, 700), (450, 350), return_indices=True)
    np.save("v", values)
    np.save("i", indices)
    result = remotely(
        "max-unpool", "v.npy", "--indices", "i.npy", "--size", "900,700", "-o", "o.npy"
    )
    assert result.status == 0, result.stderr
    assert_same_bits(np.load("o.npy"), tt.max_unpool(values, indices, 2))
    assert len(submitted) == 1


def test_an_input_is_not_replaced(remotely):
    np.save("x", noise(4, 4))
    result = remotely("upsample", "x.npy", "--scale-factor", "2", "-o", "x.npy", "--overwrite")
    assert result.status == 1
    assert "may run a file twice" in result.stderr
    assert_same_bits(np.load("x.npy"), noise(4, 4))


def test_a_workers_error_names_its_cause_and_leaves_nothing(remotely):
    np.save("v", noise(4, 200, 300))
    np.save("i", np.full((4, 200, 300), -5))
    result = remotely("max-unpool", "v.npy", "--indices", "i.npy", "--size", "9,9", "-o", "o.npy")
    assert result.status == 1
    assert "v.npy: index -5 is outside" in result.stderr
    assert sorted(os.listdir()) == ["i.npy", "v.npy"]


def test_a_workers_error_for_a_file_is_the_one_given_here(cli, remotely, tmp_path):
    os.mkdir("in")
    np.save("in/x", noise(2, 2))
    job = "upsample --scale-factor 2 --layout H -q -o out", tmp_path / "in"
    result = remotely(*job)
    assert "x.npy: --layout H" in result.stderr
    assert result == cli(*job)


def test_a_pipe_runs_here_with_a_note(remotely):
    np.save("x", noise(400, 400))
    result = remotely("unflatten", "x.npy", "--dim", "0", "--sizes", "1,400")
    assert "runs here" in result.stderr
    assert result.stdout.endswith(noise(400, 400).tobytes())


def test_dask_arrays_run_on_workers(processes):
    x = noise(30, 40)
    lazy = tt.adaptive_max_pool(dask.array.from_array(x, 16), 7, return_indices=True)
    actual = dask.compute(*lazy, scheduler=processes.client)
    for one, other in zip(actual, tt.adaptive_max_pool(x, 7, return_indices=True), strict=True):
        assert_same_bits(one, other)


def test_many_items_are_few_tasks_taken_lazily(processes, submitted):
    items = iter(range(20_000))
    with cluster.connected(processes.address, [], Resources()) as connection:
        results = connection.map_items(lambda group: list(map(str, group)), items)
        first = next(results)
        assert 20_000 - operator.length_hint(items) < 10
        assert dict([first, *results]) == {n: str(n) for n in range(20_000)}
    assert 0 < len(submitted) < 200


def test_tasks_can_be_kept_from_sharing_a_worker(processes):
    tasks = iter(range(5))
    with cluster.connected(processes.address, [], Resources()) as connection:
        results = connection.run(str, tasks, most_at_once=1)
        assert (next(results), next(tasks)) == ((0, "0"), 1)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_files_that_a_worker_cannot_see(processes, assert_refused):
    # This path means another folder to a worker than to this process.
    here = "/proc/self/cwd"
    message = rf"worker at tcp://127.0.0.1:\d+ cannot read '{here}/x.npy'"
    assert_refused(processes.address, 1, message, source=f"{here}/x.npy")
    assert_refused(processes.address, 1, "cannot write in", output=f"{here}/out.npy")


def test_a_worker_without_tensortool(processes, start, tmp_path):
    np.save(tmp_path / "x", noise(2, 2))
    (worker,) = processes.add_workers(
        1, "--preload", "import sys\nsys.modules['tensortool'] = None"
    )
    with start("upsample", "x.npy", "--size", "3", "-o", "out.npy") as job:
        errors = job.stderr.read()
    processes.kill(worker)
    assert job.returncode == 1
    assert "has no tensortool" in errors
    assert "Traceback" not in errors


def test_another_version_is_refused(processes, assert_refused, monkeypatch):
    monkeypatch.setattr(tt, "__version__", "99")
    assert_refused(processes.address, 1, "install tensortool 99")


@pytest.fixture
def port():
    """A port of our own, which refuses connections until it is told to listen."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound


@pytest.mark.parametrize("accepts", [False, True])
def test_an_unreachable_scheduler(accepts, port, assert_refused, monkeypatch):
    monkeypatch.setattr(cluster, "PATIENCE_SECONDS", 0.2)
    if accepts:
        port.listen()
    assert_refused(f"tcp://127.0.0.1:{port.getsockname()[1]}", 1, "no Dask scheduler answered")


@pytest.mark.parametrize("address", ["", "127.0.0.1:port", "nonsense://127.0.0.1:{}"])
def test_what_is_no_address(address, port):
    with (
        pytest.raises(OptionError, match="not a scheduler's address"),
        cluster.connected(address.format(port.getsockname()[1]), [], Resources()),
    ):
        pass


def test_a_scheduler_without_workers_and_one_that_dies(
    assert_refused, tmp_path_factory, monkeypatch
):
    with (
        LoopbackCluster(tmp_path_factory.mktemp("cluster")) as own,
        Client(own.address, timeout=4, set_as_default=False) as client,
    ):
        wait = Client.wait_for_workers
        monkeypatch.setattr(
            Client, "wait_for_workers", lambda self, count, timeout: wait(self, count, timeout / 20)
        )
        assert_refused(own.address, 1, "no workers")

        def tasks():
            yield 1
            own.client.close()
            own.scheduler.kill()

        with pytest.raises(FileError, match="connection to the scheduler was lost"):
            list(cluster.Cluster(client, Resources()).run(abs, tasks()))


def test_without_dask(port, assert_refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert_refused(f"tcp://127.0.0.1:{port.getsockname()[1]}", 2, r"'\.\[dask\]'")


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_a_pyramid_is_shared_out_with_the_same_bytes(cli, remotely, submitted, version):
    np.save("x", noise(1, 1201, 1003))
    job = f"pyramid x.npy --chunks 256 --ome-version {version} -o"
    assert cli(job, "here.zarr").status == remotely(job, "there.zarr").status == 0
    assert len(submitted) > 4
    here, there = (
        {p.relative_to(root): p.read_bytes() for p in Path(root).rglob("*") if p.is_file()}
        for root in ("here.zarr", "there.zarr")
    )
    assert here == there
