"""`--device auto` with a GPU that is right or wrong, fast or slow, or that fails half-way."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import tensortool as tt
from tensortool.backends import cpu, devices
from tensortool.backends.cuda import race, resident, startup
from tensortool.backends.cuda.runtime import runtime
from tests.backends.cuda.arrays import IS_SIMULATED, assert_same_bits
from tests.support.cases import noise

pytestmark = pytest.mark.skipif(IS_SIMULATED, reason="auto never takes the simulator")

X = noise((200, 20, 30), np.float32)
RESIZE = "upsample --size 31,43 --mode bilinear --verbose"
EXPECTED = tt.interpolate(X, (31, 43), mode="bilinear")


@pytest.fixture
def job(cli, band_bytes, monkeypatch):
    """Give a function that runs a long job in bands, on a clock that only the CPU or the GPU moves.

    It returns the messages and the number of the GPU's calls, having checked the output.
    """
    monkeypatch.setattr(devices, "LEAST_SECONDS_LEFT", 1e-9)
    monkeypatch.setattr(devices, "PACE_SECONDS", 0)
    monkeypatch.setattr(startup, "claim_gpu", lambda _: None)
    band_bytes(12 << 10)
    np.save("x.npy", X)

    def run(slower="cpu", fault=None):
        calls, apply, queue = SimpleNamespace(cpu=0, cuda=0), cpu.apply, resident.run

        def on_the_cpu(*arguments):
            calls.cpu += 1
            return apply(*arguments)

        def on_the_gpu(*arguments):
            calls.cuda += 1
            if fault and calls.cuda == 6:
                raise fault
            return queue(*arguments)

        monkeypatch.setattr(cpu, "apply", on_the_cpu)
        monkeypatch.setattr(resident, "run", on_the_gpu)
        monkeypatch.setattr(race, "perf_counter", lambda: getattr(calls, slower))
        result = cli(f"{RESIZE} x.npy --threads 1 -o out.npy")
        assert result.status == 0
        assert_same_bits(np.load("out.npy"), EXPECTED)
        return result.stderr, calls.cuda

    return run


def test_a_fast_gpu_takes_the_bands(job):
    messages, calls = job(slower="cpu")
    assert ("device cuda" in messages, "note" in messages, calls > 20) == (True, False, True)


def test_a_slow_gpu_gets_only_its_trial(job):
    messages, calls = job(slower="cuda")
    assert ("device cuda" in messages, "note" in messages) == (False, False)
    assert 2 <= calls <= 3


@pytest.mark.parametrize("fault", [RuntimeError("CUDA_ERROR_LAUNCH_FAILED"), MemoryError()])
def test_after_a_failure_half_way_the_cpu_does_the_rest(fault, job):
    messages, calls = job(fault=fault)
    assert ("device cuda" in messages, calls) == (True, 6)
    assert "note: the CPU does the rest" in messages


def test_a_kernel_that_does_nothing_is_found_out(job, monkeypatch):
    startup.try_out()
    monkeypatch.setattr(runtime.Function, "launch", lambda *_: None)
    monkeypatch.setattr(runtime, "download", lambda address, array, stream: array.fill(0))
    assert "result differs" in job()[0]


def test_a_kernel_that_does_not_compile_leaves_the_job_to_the_cpu(job, monkeypatch):
    startup.try_out()
    monkeypatch.setattr(runtime, "load", lambda *_: compile("(", "kernel", "exec"))
    assert "note: the CPU does the rest" in job()[0]


def test_a_gpu_that_was_asked_for_fails_loudly(cli, monkeypatch):
    startup._try_out.cache_clear()
    monkeypatch.setattr(runtime, "download", lambda address, array, stream: array.fill(0))
    np.save("x.npy", X)
    result = cli(f"{RESIZE} x.npy --device cuda -o out.npy")
    assert (result.status, "gave a wrong result" in result.stderr) == (1, True)


def test_one_of_many_workers_tries_the_gpu(tmp_path, trace):
    script = """if True:
        from tensortool.__main__ import main
        from tensortool.backends import devices
        devices.LEAST_SECONDS_LEFT = 0
        main()
    """
    (inputs := tmp_path / "in").mkdir()
    for number, plane in enumerate(X[:24]):
        np.save(inputs / f"{number}.npy", plane)
    words = [*RESIZE.split(), inputs, "--threads", "3", "-o", tmp_path / "out"]
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, check=True)
    assert b"gave the same result" in done.stderr
    assert b"another process has the GPU" in done.stderr
    assert len(trace.calls("cuMemHostAlloc")) == 1
    for number, plane in enumerate(EXPECTED[:24]):
        assert_same_bits(np.load(tmp_path / "out" / f"{number}.npy"), plane)
