import ctypes
import importlib.util
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import tensortool as tt
from tensortool.backends import cpu, devices
from tensortool.backends.cuda import startup
from tensortool.backends.devices import LEAST_GPU_BYTES, choose_device
from tensortool.errors import DeviceError, OptionError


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
    choice = choose_device("auto", LEAST_GPU_BYTES)
    assert (choice.device, choice.note) == ("cpu", None)
    assert "no NVIDIA driver" in choice.reason


def test_without_a_driver_cuda_says_what_to_install(machine):
    with pytest.raises(DeviceError, match=r"no NVIDIA driver.*cuda13.*cuda12"):
        choose_device("cuda", 0)
    with pytest.raises(DeviceError, match="no NVIDIA driver"):
        tt.interpolate(np.zeros(2), 4, device="cuda")


@pytest.mark.parametrize(("status", "gpus"), [(100, 1), (0, 0)])
def test_a_driver_may_offer_no_gpu(status, gpus, machine):
    machine(status, gpus)
    assert choose_device("auto", LEAST_GPU_BYTES).note is None
    with pytest.raises(DeviceError, match="offers no GPU"):
        choose_device("cuda", 0)


def test_auto_falls_back_with_a_note_when_cuda_cannot_start(machine):
    machine(0, gpus=1)
    choice = choose_device("auto", LEAST_GPU_BYTES)
    assert choice.device == "cpu"
    assert "numba-cuda is not installed" in choice.note


def test_auto_takes_a_working_gpu_only_for_a_large_job(machine, monkeypatch):
    machine(0, gpus=1)
    monkeypatch.setattr(startup, "try_out", lambda: "a fine GPU")
    assert choose_device("auto", LEAST_GPU_BYTES - 1).device == "cpu"
    assert choose_device("cpu", LEAST_GPU_BYTES).device == "cpu"
    choice = choose_device("auto", LEAST_GPU_BYTES)
    assert choice.device == "cuda"
    assert "a fine GPU" in choice.reason


def test_auto_never_takes_the_simulator(monkeypatch):
    monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "1")
    assert choose_device("auto", LEAST_GPU_BYTES).device == "cpu"


def test_in_python_auto_leaves_a_host_array_on_the_host():
    assert devices.backend_for(np.zeros(2), "auto") is cpu


def test_an_unknown_device_is_refused():
    with pytest.raises(OptionError, match="auto, cpu or cuda"):
        choose_device("gpu", 0)


def test_looking_for_a_gpu_does_not_import_numba():
    script = f"""
import sys
from tensortool.backends import devices
from tensortool.backends.cuda import startup
startup.DRIVER = "libno-such-driver.so"
devices.choose_device("auto", {LEAST_GPU_BYTES})
sys.exit("numba" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
