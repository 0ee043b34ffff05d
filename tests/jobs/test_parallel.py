import pickle
import threading
import time
from typing import NamedTuple

import numpy as np
import pytest

from tensortool.batch.job import Files, Job
from tensortool.batch.local import run_here
from tensortool.batch.transform import run_file
from tensortool.formats.options import ReadOptions
from tensortool.jobs.device import DeviceChooser
from tensortool.jobs.operations.upsample import Upsampling
from tensortool.jobs.task import Host
from tensortool.ops.axis_options import AxisOptions
from tensortool.ops.resize import Resize

DOUBLE = Resize.of(scale_factor=2)
# Of one file's input and result together.
FILE_BYTES = 5 * 10 * 10 * 4


class Watched(NamedTuple):
    """Tells `watch` the settings while the file is in flight, and writes nothing."""

    watch: object

    def run(self, task):
        plan = task.plan(DOUBLE, (0, 1))
        with task.running(plan) as settings:
            task.destination(task.files.paths.output)
            self.watch(settings)
        return plan.out_shape


class Crowd:
    """Counts the most threads that were in `visit` at once."""

    def __init__(self):
        self._inside, self.most = [], 0

    def visit(self, *_):
        self._inside.append(None)
        time.sleep(0.01)
        self.most = max(self.most, len(self._inside))
        self._inside.pop()


def run(folder, count, watch, **settings):
    np.save(folder / "in.npy", np.zeros((10, 10), np.float32))
    files = [Files(f"{folder}/in.npy", f"{folder}/{number}.npy") for number in range(count)]
    job, outcomes = Job(Watched(watch), AxisOptions(), **settings), []
    run_here(Host(DeviceChooser("cpu")), job, files, outcomes.append)
    assert [outcome.error for outcome in outcomes] == [None] * count


@pytest.mark.parametrize(("count", "each"), [(8, 1), (4, 1), (2, 2), (1, 4)])
def test_files_run_together_and_share_the_threads(tmp_path, count, each):
    together, threads = threading.Barrier(4 // each, timeout=60), set()
    run(tmp_path, count, lambda given: (together.wait(), threads.add(given.threads)), threads=4)
    assert threads == {each}


@pytest.mark.parametrize(("limit", "most"), [(3 * FILE_BYTES, 2), (FILE_BYTES // 2, 1)])
def test_files_in_flight_stay_within_the_memory_limit(tmp_path, limit, most):
    crowd = Crowd()
    run(tmp_path, 12, crowd.visit, threads=6, read=ReadOptions(max_memory=limit))
    assert crowd.most <= most


def test_encoded_files_wait_for_memory_before_they_are_read(tmp_path, monkeypatch):
    (tmp_path / "in.png").write_bytes(bytes(1000))
    crowd = Crowd()
    monkeypatch.setattr("tensortool.batch.local.run_file", crowd.visit)
    job = Job(None, AxisOptions(), ReadOptions(max_memory=4000), threads=4)
    run_here(Host(None), job, [Files(f"{tmp_path}/in.png", "unused")] * 8, lambda outcome: None)
    assert crowd.most == 1


def test_a_job_and_its_outcome_can_cross_to_another_process(tmp_path):
    job = pickle.loads(pickle.dumps(Job(Upsampling(DOUBLE), AxisOptions("H"))))
    np.save(tmp_path / "in.npy", np.zeros((2, 2)))
    outcome = run_file(job, Files(f"{tmp_path}/in.npy", f"{tmp_path}/out.npy"))
    error = pickle.loads(pickle.dumps(outcome)).error
    assert (type(error), str(error)) == (type(outcome.error), str(outcome.error))
    assert "in.npy: --layout H" in str(error)
