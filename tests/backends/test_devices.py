import ctypes
import importlib.util
import itertools
import os
import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import tensortool as tt
from tensortool.backends import cpu, devices
from tensortool.backends.cpu.compile import cache
from tensortool.backends.cuda import race, startup
from tensortool.core.resources import Resources, ignore
from tensortool.core.spec import ArraySpec
from tensortool.errors import DeviceError, OptionError
from tensortool.ops.operator import Context
from tensortool.ops.resize import Resize
from tests.support.cases import noise

X = noise((20, 30), np.uint8)


def step_for(x, **options):
    resize = Resize.of((9, 11), mode="bilinear", **options)
    (step,) = resize.bind(ArraySpec(x.shape, x.dtype), Context()).steps
    return step


def assert_right(backend, x=X, calls=1, **options):
    step = step_for(x, **options)
    (expected,) = step.run((x,), cpu, Resources())
    for _ in range(calls):
        (result,) = step.run((x,), backend, Resources(), (np.empty_like(expected),))
        np.testing.assert_array_equal(result, expected)


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Describe the machine: its driver's status and number of GPUs. It has no numba-cuda."""
    find_spec = importlib.util.find_spec

    def describe(status, gpus):
        def count(reference):
            reference._obj.value = gpus
            return 0

        driver = SimpleNamespace(cuInit=lambda flags: status, cuDeviceGetCount=count)
        monkeypatch.setattr(ctypes, "CDLL", lambda name: driver)

    assert_right(cpu)  # Its kernels are loaded before `ctypes` is replaced.
    monkeypatch.setattr(cache, "folder", lambda: str(tmp_path))
    startup.claim_gpu.cache_clear()
    monkeypatch.delenv("NUMBA_ENABLE_CUDASIM", raising=False)
    monkeypatch.setattr(startup, "DRIVER", "libno-such-driver.so")
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name: None if name == "numba_cuda" else find_spec(name)
    )
    return describe


def long_job():
    """Run a job that has a long way to go, and return the last choice that it tells."""
    choices = []
    backend = devices.for_job("auto", choices.append)
    backend.expect(1e9)
    assert_right(backend, calls=3)
    assert len(choices) == 2
    return choices[-1]


def test_without_a_driver_auto_keeps_to_the_cpu_quietly(machine, tmp_path):
    choice = long_job()
    assert (choice.device, choice.note) == ("cpu", None)
    assert "no NVIDIA driver" in choice.reason
    assert not os.listdir(tmp_path)


def test_without_a_driver_cuda_says_what_to_install(machine):
    with pytest.raises(DeviceError, match=r"no NVIDIA driver.*cuda13.*cuda12"):
        devices.for_job("cuda", ignore)
    with pytest.raises(DeviceError, match="no NVIDIA driver"):
        tt.interpolate(np.zeros(2), 4, device="cuda")


@pytest.mark.parametrize(("status", "gpus"), [(100, 1), (0, 0)])
def test_a_driver_may_offer_no_gpu(status, gpus, machine):
    machine(status, gpus)
    assert long_job().note is None
    with pytest.raises(DeviceError, match="offers no GPU"):
        devices.for_job("cuda", ignore)


def test_auto_says_so_when_cuda_cannot_start(machine):
    machine(0, gpus=1)
    assert "numba-cuda is not installed" in long_job().note


def test_only_one_process_takes_a_gpu(machine):
    machine(0, gpus=1)
    startup.claim_gpu(os.getpid() + 1)
    assert long_job() == ("cpu", "another process has the GPU", None)


def test_auto_never_takes_the_simulator(monkeypatch):
    monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "1")
    assert "only when asked for" in long_job().reason


@pytest.mark.parametrize(
    ("parts", "kernel_share", "is_tried"), [(10, 1, False), (100, 1, True), (100, 0.05, False)]
)
def test_a_gpu_is_tried_if_the_kernels_have_long_to_go(parts, kernel_share, is_tried, monkeypatch):
    """Each part takes a second, apart from the first, which waits a minute for the compiler."""
    clock, starts = SimpleNamespace(now=0), []

    def apply(*_):
        clock.now += kernel_share

    monkeypatch.setattr(devices, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(cpu, "apply", apply)
    monkeypatch.setattr(race, "start_race", starts.append)
    backend = devices.for_job("auto", ignore)
    progress = devices.paced(backend, ignore)
    for part in range(parts):
        backend.apply(None, None, None)
        clock.now += 1 - kernel_share + 60 * (part == 0)
        progress(part + 1, parts)
    assert len(starts) == is_tried


def test_a_worker_learns_the_pace_and_its_choices_come_back(machine):
    parents = devices.for_job("auto", ignore)
    for seconds_left, choices in (1, 0), (1e9, 1):
        parents.expect(seconds_left)
        workers = pickle.loads(pickle.dumps(parents))
        assert len(devices.run_task(workers, assert_right, workers)[1]) == choices


class Gpu:
    """The CPU's kernels, with a script of how each call goes. A call of the CPU takes 1 s."""

    def __init__(self, monkeypatch, script):
        self.script, self.calls, self.kernels, self.choices = iter(script), 0, 0, []
        self.now, apply = 0, cpu.apply

        def on_the_cpu(*arguments):
            self.now += 1
            return apply(*arguments)

        monkeypatch.setattr(cpu, "apply", on_the_cpu)
        monkeypatch.setattr(race, "perf_counter", lambda: self.now)
        self.race = race.Race(self, "A GPU", lambda: self.kernels, self.choices.append)

    vote = staticmethod(cpu.vote)

    def apply(self, *arguments):
        self.calls += 1
        results, event = cpu.apply(*arguments), next(self.script)
        self.now += {"fast": -0.9, "slow": 2}.get(event, 0)
        if event not in ("fast", "slow"):
            results[0].fill(0)
            self.kernels += 1
        if isinstance(event, Exception):
            raise event
        return results


@pytest.mark.parametrize("labels", [False, True])
def test_a_gpu_that_is_right_and_faster_takes_the_work(labels, monkeypatch):
    gpu = Gpu(monkeypatch, itertools.repeat("fast"))
    assert_right(gpu.race, calls=10, labels=labels)
    assert gpu.calls >= 11
    assert {(choice.device, choice.note) for choice in gpu.choices} == {("cuda", None)}


@pytest.mark.parametrize(("fast_calls", "most_calls"), [(0, 2), (20, 25)])
def test_a_gpu_that_is_or_becomes_slower_loses_it(fast_calls, most_calls, monkeypatch):
    gpu = Gpu(monkeypatch, ["fast"] * fast_calls + ["slow"] * 50)
    assert_right(gpu.race, calls=50)
    assert fast_calls < gpu.calls <= most_calls
    assert (gpu.choices[-1].device, gpu.choices[-1].note) == ("cpu", None)


@pytest.mark.parametrize("labels", [False, True])
@pytest.mark.parametrize("good_calls", [0, 5])
@pytest.mark.parametrize("fault", ["a wrong kernel", DeviceError("it broke"), MemoryError()])
def test_after_a_fault_the_cpu_does_the_rest(fault, good_calls, labels, monkeypatch):
    gpu = Gpu(monkeypatch, ["fast"] * good_calls + [fault])
    assert_right(gpu.race, calls=10, labels=labels)
    assert gpu.calls == good_calls + 1
    assert [choice.note is not None for choice in gpu.choices] == [False] * bool(good_calls) + [
        True
    ]


def test_a_blank_band_does_not_vouch_for_a_kernel(monkeypatch):
    gpu = Gpu(monkeypatch, itertools.repeat("a wrong kernel"))
    assert_right(gpu.race, np.zeros_like(X))
    assert "differs" in gpu.choices[-1].note


def test_in_python_auto_leaves_a_host_array_on_the_host():
    assert devices.backend_for(np.zeros(2), "auto") is cpu


def test_an_unknown_device_is_refused():
    with pytest.raises(OptionError, match="auto, cpu or cuda"):
        devices.backend_for(X, "gpu")


def test_looking_for_a_gpu_does_not_import_numba():
    script = """
import sys
from tensortool.backends.cuda import race, startup
startup.DRIVER = "libno-such-driver.so"
assert race.start_race(print) is None
sys.exit("numba" in sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
