import re

import numpy as np
import pytest

from tensortool.backends import cpu
from tensortool.backends.cpu.compile import cache
from tensortool.backends.cuda import startup
from tensortool.errors import DeviceError


@pytest.fixture
def doctor(cli, monkeypatch):
    """Run the command on a machine without a GPU; give its status and its rows by subject."""
    monkeypatch.setattr(startup, "DRIVER", "libno-such-driver.so")
    monkeypatch.delenv("NUMBA_ENABLE_CUDASIM", raising=False)

    def run():
        result = cli("doctor")
        lines = result.stdout.decode().splitlines()
        return result.status, dict(re.split(r"\s{2,}", line, maxsplit=1) for line in lines)

    return run


def test_a_machine_without_a_gpu_is_healthy(doctor):
    status, rows = doctor()
    assert status == 0
    assert rows["numpy"] == np.__version__
    assert rows["cache"].startswith(str(cache.folder()))
    assert rows["cpu check"] == "passed (nearest, linear, uint8, pool, unpool)"
    assert int(rows["threads"]) >= 1
    assert rows["gpu"].startswith("not available: there is no NVIDIA driver")


def test_wrong_answers_are_a_failure(doctor, monkeypatch):
    unpool = cpu.unpool
    monkeypatch.setattr(cpu, "unpool", lambda *arguments: unpool(*arguments) + 1)
    status, rows = doctor()
    assert (status, rows["cpu check"]) == (1, "FAILED: wrong results from unpool")


def test_a_gpu_that_cannot_run_a_kernel_is_a_failure(doctor, monkeypatch):
    def fail():
        raise DeviceError("CUDA failed: the driver is too old")

    monkeypatch.setattr(startup, "start", lambda: None)
    monkeypatch.setattr(startup, "try_out", fail)
    status, rows = doctor()
    assert (status, rows["gpu"]) == (1, "CUDA failed: the driver is too old")


def test_a_cache_that_cannot_be_written_is_pointed_out(doctor, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setattr(cache, "folder", lambda: tmp_path / "file" / "cache")
    assert "cannot be written" in doctor()[1]["cache"]
