import ctypes
import importlib.util
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import tensortool as tt
from tensortool.backends import cpu, devices
from tensortool.backends.cuda import startup
from tensortool.backends.devices import Workload, choose_device
from tensortool.core.resources import Resources
from tensortool.errors import DeviceError, OptionError
from tests.backends.jobs import AUTO, CUDA, HEAVY, job


@pytest.fixture
def machine(monkeypatch):
    """Describe the machine: its driver's status and number of GPUs. It has no numba-cuda."""
    find_spec = importlib.util.find_spec

    def describe(status, gpus):
        def count(reference):
            reference._obj.value = gpus
            return 0

        driver = SimpleNamespace(cuInit=lambda flags: status, cuDeviceGetCount=count)
        monkeypatch.setattr(ctypes, "CDLL", lambda name: driver)

    monkeypatch.delenv("NUMBA_ENABLE_CUDASIM", raising=False)
    monkeypatch.setattr(startup, "DRIVER", "libno-such-driver.so")
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name: None if name == "numba_cuda" else find_spec(name)
    )
    return describe


def test_without_a_driver_auto_takes_the_cpu_quietly(machine):
    choice = choose_device(AUTO, HEAVY)
    assert (choice.device, choice.note) == ("cpu", None)
    assert "no NVIDIA driver" in choice.reason


def test_without_a_driver_cuda_says_what_to_install(machine):
    with pytest.raises(DeviceError, match=r"no NVIDIA driver.*cuda13.*cuda12"):
        choose_device(CUDA)
    with pytest.raises(DeviceError, match="no NVIDIA driver"):
        tt.interpolate(np.zeros(2), 4, device="cuda")


@pytest.mark.parametrize(("status", "gpus"), [(100, 1), (0, 0)])
def test_a_driver_may_offer_no_gpu(status, gpus, machine):
    machine(status, gpus)
    assert choose_device(AUTO, HEAVY).note is None
    with pytest.raises(DeviceError, match="offers no GPU"):
        choose_device(CUDA)


def test_auto_falls_back_with_a_note_when_cuda_cannot_start(machine):
    machine(0, gpus=1)
    choice = choose_device(AUTO, HEAVY)
    assert choice.device == "cpu"
    assert "numba-cuda is not installed" in choice.note


@pytest.fixture
def choose(machine, monkeypatch):
    """Give a function that chooses on a machine with a working GPU and 64 cores."""
    machine(0, gpus=1)
    monkeypatch.setattr(startup, "try_out", lambda: "a fine GPU")
    monkeypatch.setattr(devices, "usable_cores", lambda: 64)
    return lambda pipeline, threads=2, count=1: choose_device(
        Resources("auto", threads), pipeline, count
    )


def test_auto_takes_a_gpu_for_much_arithmetic_and_says_why(choose):
    choice = choose(HEAVY)
    assert choice.device == "cuda"
    assert re.fullmatch(r"116.4 GiB and .* s on 2 cores and .* s on a GPU.*fine GPU", choice.reason)
    assert choose_device(Resources("cpu"), HEAVY).device == "cpu"


def test_many_cores_beat_a_gpu(choose):
    choice = choose(HEAVY, threads=64)
    assert (choice.device, "on 64 cores" in choice.reason) == ("cpu", True)


def test_bytes_alone_do_not_repay_a_gpu(choose):
    assert choose(job((10000, 10000, 10000), (5000, 5000), "nearest")).device == "cpu"


def test_a_job_is_judged_by_all_of_its_files(choose):
    one = job((1, 10000, 10000), (5000, 5000), "lanczos", antialias=True)
    assert [choose(one, count=count).device for count in (1, 1000)] == ["cpu", "cuda"]
    tiny = job((1, 100, 100), (50, 50), "lanczos", antialias=True)
    assert choose(tiny, count=10**7).device == "cpu"


def test_taps_are_counted_pass_by_pass_and_inside_other_steps():
    assert Workload.of(job((3, 10, 10), (20, 20), "bilinear")).taps == 2 * (3 * 200 + 3 * 400)
    assert Workload.of(job((3, 10, 10), (20, 20), "bilinear", labels=True)).taps >= 3600


def test_auto_never_takes_the_simulator(monkeypatch):
    monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "1")
    assert choose_device(AUTO, HEAVY).device == "cpu"


def test_in_python_auto_leaves_a_host_array_on_the_host():
    assert devices.backend_for(np.zeros(2), "auto") is cpu


def test_an_unknown_device_is_refused():
    with pytest.raises(OptionError, match="auto, cpu or cuda"):
        choose_device(Resources("gpu"))


def test_looking_for_a_gpu_does_not_import_numba():
    script = """
import sys
from tensortool.backends import devices
from tests.backends.jobs import AUTO, HEAVY
from tensortool.backends.cuda import startup
startup.DRIVER = "libno-such-driver.so"
assert "no NVIDIA driver" in devices.choose_device(AUTO, HEAVY).reason
sys.exit("numba" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
