"""The real command, in a process that picks up the simulator from its environment."""

import io
import subprocess
import sys

import numpy as np

import tensortool as tt
from tests.backends.cuda.arrays import assert_same_bits
from tests.support.cases import noise


def tensortool(*arguments):
    command = [sys.executable, "-m", "tensortool", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, check=True)


def test_device_cuda_is_used_and_named(tmp_path):
    x = noise((2, 3, 6, 7), np.float32)
    np.save(path := tmp_path / "x.npy", x)
    done = tensortool(
        "upsample", path, "--size", "9,11", "--mode", "bicubic", "--device", "cuda", "--verbose"
    )
    assert_same_bits(np.load(io.BytesIO(done.stdout)), tt.interpolate(x, (9, 11), mode="bicubic"))
    assert b"cuda: it was asked for" in done.stderr


def test_doctor_checks_the_gpu():
    rows = [line.split() for line in tensortool("doctor").stdout.decode().splitlines()]
    assert ["cuda", "check", "passed"] in [row[:3] for row in rows]
