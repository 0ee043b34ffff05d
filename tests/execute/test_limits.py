"""What bands hold and read, and how they fail."""

import io
import itertools
import os
import signal
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rich.progress
from PIL import Image

import tensortool as tt
from tensortool.cli.main import program
from tensortool.system import native
from tests.cli.arrays import noise
from tests.cli.processes import started
from tests.execute.cases import assert_same_bits
from tests.execute.harness import flags, input_of, output_of
from tests.formats.files import npy_bytes, piped
from tests.support.posix import needs_posix

SMALL_BAND = 256 << 10
ONE_MIB = "--max-memory", "1M"
FUNCTIONS = {"upsample": tt.interpolate, "adaptive-maxpool": tt.adaptive_max_pool}


@pytest.fixture
def small_bands(band_bytes):
    band_bytes(SMALL_BAND)


class WatchedPipe(io.BytesIO):
    """A standard input that tells `watch` the size of each read before it answers."""

    def __init__(self, array, watch):
        super().__init__(npy_bytes(array))
        self._watch = watch

    def read(self, size=-1):
        self._watch(size)
        return super().read(size)

    def readinto(self, buffer):
        self._watch(len(buffer))
        return super().readinto(buffer)


@pytest.mark.usefixtures("small_bands")
@pytest.mark.parametrize(
    ("shape", "command", "options"),
    [
        ((8000, 500), "upsample", {"scale_factor": 1.1, "mode": "bicubic"}),
        ((2000, 2000), "upsample", {"size": (2, 2), "mode": "area"}),
        ((2000, 2000), "upsample", {"size": (7, 7), "mode": "bilinear", "antialias": True}),
        ((2000, 2000), "adaptive-maxpool", {"output_size": (1, 3), "return_indices": True}),
        ((4_000_000,), "adaptive-maxpool", {"output_size": 3, "return_indices": True}),
        ((4_000_000,), "upsample", {"size": 3, "mode": "area"}),
        ((2, 2_000_000), "adaptive-maxpool", {"output_size": (1, 3)}),
        (
            (100, 200, 200),
            "adaptive-maxpool",
            {"output_size": (1, None, None), "return_indices": True},
        ),
        ((100, 200, 200), "upsample", {"size": (1, None, None), "mode": "area"}),
        ((100, 200, 200), "upsample", {"size": (30, 40, 40), "mode": "lanczos"}),
        ((100, 200, 200), "upsample", {"size": (20, 190, 210), "mode": "trilinear"}),
    ],
)
def test_holds_a_fraction_of_a_piped_input(shape, command, options, cli, monkeypatch):
    monkeypatch.setattr("tensortool.plan.resize.MOST_HELD_BYTES", 4 * SMALL_BAND)
    x = noise(*shape)
    expected = FUNCTIONS[command](x, **options)
    # The first run may compile kernels.
    output_of(cli, command, x, "pipe", threads=2, **options)
    with input_of(x, "pipe") as path:
        tracemalloc.start()
        try:
            result = cli(command, path, "-o", "out.npy", *flags(device="cpu", threads=2, **options))
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert result.status == 0, result.stderr
    assert peak < x.nbytes / 3
    if options.get("return_indices"):
        expected, indices = expected
        assert_same_bits(np.load("indices.npy"), indices)
    assert_same_bits(np.load("out.npy"), expected)


@pytest.fixture
def bytes_read(monkeypatch):
    """The size of each read from a file."""
    sizes, read_at = [], native.read_at

    def counting(*arguments):
        sizes.append(count := read_at(*arguments))
        return count

    monkeypatch.setattr(native, "read_at", counting)
    return sizes


@pytest.mark.usefixtures("small_bands")
def test_rows_between_samples_are_not_read(cli, bytes_read):
    x = noise(400, 400)
    output_of(cli, "upsample", x, "file", size=(20, 20), threads=2)
    assert 0 < sum(bytes_read) <= 20 * x[0].nbytes


@pytest.mark.usefixtures("small_bands")
@pytest.mark.parametrize("path", ["x.npy", "-"])
@pytest.mark.parametrize(("shape", "size"), [((4000, 8, 8), (4, 4)), ((100_000, 2), (130_000, 1))])
def test_short_rows_are_not_read_one_by_one(shape, size, path, cli, bytes_read):
    x = noise(*shape)
    np.save("x", x)
    pipe = WatchedPipe(x, bytes_read.append)
    result = cli("upsample -o out.npy --threads 2", path, *flags(size=size), stdin=pipe)
    assert result.status == 0, result.stderr
    assert sum(bytes_read) > x.nbytes / 4
    assert len(bytes_read) < 500
    assert_same_bits(np.load("out.npy"), tt.interpolate(x, size))


@pytest.mark.parametrize(
    ("shape", "size", "mode"),
    [
        ((2, 300, 900), (600, 1800), "nearest"),
        ((4, 500, 500), (5, 150, 500), "area"),
        ((4, 500, 500), (3, 400, 400), "trilinear"),
    ],
)
def test_a_file_streams_in_less_memory_than_one_slice(shape, size, mode, cli):
    x = noise(*shape)
    actual = output_of(cli, "upsample", x, "file", size=size, mode=mode, max_memory="256K")
    assert_same_bits(actual, tt.interpolate(x, size, mode=mode))


@pytest.mark.usefixtures("small_bands")
@pytest.mark.parametrize(
    "line", ["adaptive-maxpool --size 3", "upsample --size 3 --mode area", "upsample --size 700"]
)
def test_progress_rises_to_the_total(line, tmp_path, monkeypatch):
    told = []

    def update(bar, task, completed, total):
        told.append(completed / total)

    with monkeypatch.context() as patch, input_of(noise(900, 900), "pipe") as path:
        patch.setattr(rich.progress.Progress, "update", update)
        patch.setattr(native, "is_terminal", lambda file: True)
        # Only a job that takes a while gets a bar.
        patch.setattr(time, "monotonic", itertools.count().__next__)
        arguments = [*line.split(), path, "-o", str(tmp_path / "out.npy"), "--threads", "2"]
        assert not program.main(arguments, standalone_mode=False)
    assert len(told) > 2
    assert told == sorted(told)
    assert told[-1] == 1


@pytest.mark.usefixtures("small_bands")
def test_a_pipe_that_ends_early_leaves_no_output(cli):
    with piped(npy_bytes(noise(600, 600))[:1_000_000]) as path:
        result = cli("upsample --size 500 -o out.npy --threads 2", path)
    assert result.status == 1
    assert "truncated" in result.stderr
    assert not os.listdir()


@needs_posix("/dev/fd")
def test_one_band_is_read_while_another_is_written(cli, band_bytes):
    x, both, bands = noise(600_000), threading.Barrier(2, timeout=60), itertools.count()
    expected = npy_bytes(x.reshape(2, -1))
    reader, writer = os.pipe()

    def meet_at_the_second_band(size):
        if size > 4096 and next(bands) == 1:
            both.wait()

    def drain():
        with open(reader, "rb") as pipe:
            # A band is more than the pipe holds, so its write has begun and cannot end.
            start = pipe.read(len(expected) - x.nbytes + 1)
            both.wait()
            return start + pipe.read()

    band_bytes(1 << 20)
    line = f"unflatten --dim 0 --sizes 2,-1 --threads 2 -o /dev/fd/{writer}"
    with ThreadPoolExecutor(1) as thread, open(writer, "wb"):
        written = thread.submit(drain)
        result = cli(line, stdin=WatchedPipe(x, meet_at_the_second_band))
    assert result.status == 0, result.stderr
    assert written.result() == expected


@pytest.mark.parametrize(
    ("array", "arguments", "reason"),
    [
        (noise(600, 600).T, "upsample --size 9,9", "Fortran-ordered array from a pipe"),
        (noise(3, 200_000), "upsample --size 5,200000 --mode bilinear", "cannot be read twice"),
        (noise(300, 300), "adaptive-maxpool --size 400,400 --indices -", "an index map of shape"),
        (noise(300, 300), "upsample --size 600,600 --format tiff", "held whole"),
    ],
)
def test_what_cannot_stream_is_held_or_refused_with_the_reason(cli, array, arguments, reason):
    refused = cli(*arguments.split(), *ONE_MIB, stdin=npy_bytes(array))
    assert (refused.status, refused.stdout) == (1, b"")
    assert reason in refused.stderr
    assert "--max-memory" in refused.stderr
    assert cli(*arguments.split(), "--max-memory", "8M", stdin=npy_bytes(array)).status == 0


def test_an_index_map_follows_its_values_through_a_pipe(cli):
    x, limit = noise(700, 900), ("--max-memory", "8M")
    pair = cli(
        "adaptive-maxpool", "--size", "350,450", "--indices", "-", *limit, stdin=npy_bytes(x)
    )
    result = cli("max-unpool", "--size", "700,900", "--indices", "-", *limit, stdin=pair.stdout)
    expected = tt.max_unpool(*tt.adaptive_max_pool(x, (350, 450), True), 2)
    assert_same_bits(np.load(io.BytesIO(result.stdout)), expected)


def test_a_bad_index_in_a_large_plane_leaves_no_output(cli):
    indices = np.arange(300_000)
    indices[-2] = 600_000
    np.save("i", indices)
    np.save("v", noise(300_000))
    result = cli(
        "max-unpool", "v.npy", "--indices", "i.npy", "--size", 600_000, "-o", "o.npy", *ONE_MIB
    )
    assert result.status == 1
    assert "index 600000 is outside" in result.stderr
    assert sorted(os.listdir()) == ["i.npy", "v.npy"]


def test_an_array_over_the_limit_shrinks_to_an_image_and_back(cli):
    x = noise(1200, 1200, dtype=np.uint8)
    np.save("x", x)
    assert cli("upsample", "x.npy", "--size", 300, "-o", "small.png", *ONE_MIB).status == 0
    assert cli("upsample", "small.png", "--size", 1200, "-o", "large.npy", *ONE_MIB).status == 0
    assert_same_bits(np.asarray(Image.open("small.png")), x[::4, ::4])
    assert_same_bits(np.load("large.npy"), x[::4, ::4].repeat(4, 0).repeat(4, 1))


def test_an_output_larger_than_the_disk_is_refused(cli):
    np.save("x", noise(2, 2))
    result = cli("upsample", "x.npy", "--size", 20_000_000, "-o", "out.npy")
    assert result.status == 1
    assert "the disk has" in result.stderr
    assert os.listdir() == ["x.npy"]


@needs_posix("signals")
def test_an_interrupt_ends_a_job_that_waits_for_its_pipe(tmp_path):
    line = "unflatten --dim 0 --sizes 2,-1 -o out.npy --threads 2 --max-memory 1M"
    with started(line, cwd=tmp_path) as job:
        # More than a pipe holds, so the job is under way when this returns.
        job.stdin.write(npy_bytes(noise(2_000_000))[:4_000_000])
        job.stdin.flush()
        job.send_signal(signal.SIGINT)
        assert job.wait(timeout=60) == 130
    assert not os.listdir(tmp_path)
