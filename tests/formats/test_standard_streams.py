"""The standard streams of a real command, when they are awkward."""

import io
import os
import select
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tests.formats.files import assert_same, noise, npy_bytes
from tests.support.posix import needs_posix

COMMAND = [sys.executable, "-m", "tensortool"]


@needs_posix("select on pipes")
def test_pipes_that_do_not_block_are_waited_for():
    array = noise(3 << 20)
    data, (source, feed), (drain, target) = npy_bytes(array), os.pipe(), os.pipe()
    os.set_blocking(source, False)
    os.set_blocking(target, False)
    command = [*COMMAND, "unflatten", "--dim", "0", "--sizes", "3,-1", "--plain", "-q"]

    def trickle():
        with open(feed, "wb", buffering=0) as feeding:
            for part in (data[:3], data[3:50], data[50:1000]):
                feeding.write(part)
                while select.select([source], [], [], 0)[0] and process.poll() is None:
                    time.sleep(0.01)
            os.close(source)
            feeding.write(data[1000:])

    with (
        subprocess.Popen(command, stdin=source, stdout=target) as process,
        ThreadPoolExecutor() as pool,
        open(drain, "rb") as draining,
    ):
        pool.submit(trickle)
        while select.select([], [target], [], 0)[1] and process.poll() is None:
            time.sleep(0.01)  # until the output has filled its pipe
        os.close(target)
        result = draining.read()
    assert process.returncode == 0
    assert_same(np.load(io.BytesIO(result)), array.reshape(3, -1))


def test_a_name_that_standard_output_cannot_encode_is_escaped(tmp_path):
    np.save(tmp_path / "李.npy", np.zeros((2, 2)))
    environment = os.environ | {"PYTHONIOENCODING": "latin1"}
    for words in ("info 李.npy", "upsample 李.npy --size 4 -o out.npy --dry-run"):
        result = subprocess.run(
            COMMAND + words.split(), cwd=tmp_path, env=environment, capture_output=True, check=True
        )
        assert rb"\u674e.npy" in result.stdout
