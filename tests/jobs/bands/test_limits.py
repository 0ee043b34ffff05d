"""What bands hold and read, and how they fail."""

import io
import os
import signal
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest
from PIL import Image

import tensortool as tt
from tensortool.errors import FormatError
from tensortool.formats.arrays.npy import NpySource
from tensortool.formats.options import ReadOptions
from tensortool.formats.reading import open_input
from tensortool.jobs.bands.run import run_plan
from tensortool.jobs.bands.settings import Conversion, Settings
from tensortool.jobs.bands.workers import Workers
from tensortool.ops import arrays
from tensortool.ops.adaptive_max_pool import Pool
from tensortool.ops.resize import Resize
from tensortool.plan import resize
from tests.cli.arrays import noise
from tests.formats.files import npy_bytes, piped
from tests.jobs.bands.cases import assert_same_bits
from tests.jobs.bands.harness import destination, source_of

SMALL = Settings(threads=2, most_band_bytes=256 << 10)
ONE_MIB = "--max-memory", "1M"


def plan_for(operator, x):
    return operator.plan(x.shape, x.dtype, operator.choose_axes(x.ndim, None, None))


def run(operator, x, kind, folder, settings=SMALL, traced=False):
    with source_of(x, kind, folder / "in.npy") as source, destination(folder / "out.npy") as to:
        if traced:
            tracemalloc.start()
        try:
            run_plan(plan_for(operator, x), source, to, None, settings, Conversion())
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize(
    ("shape", "operator"),
    [
        ((8000, 500), Resize.of(scale_factor=1.1, mode="bicubic")),
        ((2000, 2000), Resize.of((2, 2), mode="area")),
        ((2000, 2000), Resize.of((7, 7), mode="bilinear", antialias=True)),
        ((2000, 2000), Pool.of((1, 3), return_indices=True)),
        ((4_000_000,), Pool.of(3, return_indices=True)),
        ((4_000_000,), Resize.of(3, mode="area")),
        ((2, 2_000_000), Pool.of((1, 3))),
        ((100, 200, 200), Pool.of((1, None, None), return_indices=True)),
        ((100, 200, 200), Resize.of((1, None, None), mode="area")),
        ((100, 200, 200), Resize.of((30, 40, 40), mode="lanczos")),
        ((100, 200, 200), Resize.of((20, 190, 210), mode="trilinear")),
    ],
)
def test_holds_a_fraction_of_a_piped_input(shape, operator, tmp_path, monkeypatch):
    monkeypatch.setattr(resize, "MOST_HELD_BYTES", 4 * SMALL.band_bytes)
    x = noise(*shape)
    expected, *_ = arrays.apply(plan_for(operator, x), x, "cpu", 1)
    # The first run may compile kernels.
    run(operator, x, "pipe", tmp_path)
    assert run(operator, x, "pipe", tmp_path, traced=True) < x.nbytes / 3
    assert_same_bits(np.load(tmp_path / "out.npy"), expected)


@pytest.fixture
def sizes_read(monkeypatch):
    sizes, read_into = [], NpySource.read_into

    def counting(source, start, out):
        sizes.append(out.size)
        read_into(source, start, out)

    monkeypatch.setattr(NpySource, "read_into", counting)
    return sizes


def test_rows_between_samples_are_not_read(tmp_path, sizes_read):
    run(Resize.of((20, 20)), noise(400, 400), "file", tmp_path)
    assert sum(sizes_read) <= 20 * 400


@pytest.mark.parametrize("kind", ["file", "pipe"])
@pytest.mark.parametrize(("shape", "size"), [((4000, 8, 8), (4, 4)), ((100_000, 2), (130_000, 1))])
def test_short_rows_are_not_read_one_by_one(shape, size, kind, tmp_path, sizes_read):
    x = noise(*shape)
    run(Resize.of(size), x, kind, tmp_path)
    assert len(sizes_read) < 500
    assert_same_bits(np.load(tmp_path / "out.npy"), tt.interpolate(x, size))


@pytest.mark.parametrize(
    ("shape", "size", "mode"),
    [
        ((2, 300, 900), (600, 1800), "nearest"),
        ((4, 500, 500), (5, 150, 500), "area"),
        ((4, 500, 500), (3, 400, 400), "trilinear"),
    ],
)
def test_a_file_streams_in_less_memory_than_one_slice(shape, size, mode, tmp_path):
    x = noise(*shape)
    run(Resize.of(size, mode=mode), x, "file", tmp_path, Settings(max_memory=256 << 10))
    assert_same_bits(np.load(tmp_path / "out.npy"), tt.interpolate(x, size, mode=mode))


@pytest.mark.parametrize("operator", [Pool.of(3), Resize.of(3, mode="area"), Resize.of(700)])
def test_progress_rises_to_the_total(operator, tmp_path):
    told = []
    settings = SMALL._replace(progress=lambda done, total: told.append(done / total))
    run(operator, noise(900, 900), "pipe", tmp_path, settings)
    assert len(told) > 2
    assert told == sorted(told)
    assert told[-1] == 1


def test_a_pipe_that_ends_early_leaves_no_output(tmp_path):
    x = noise(600, 600)
    with (
        piped(npy_bytes(x)[:1_000_000]) as path,
        open_input(path, ReadOptions(), print) as sources,
        pytest.raises(FormatError, match="truncated"),
        destination(tmp_path / "out.npy") as to,
    ):
        run_plan(plan_for(Resize.of(500), x), next(sources), to, None, SMALL, Conversion())
    assert not os.listdir(tmp_path)


def test_one_band_is_read_while_another_is_written():
    both = threading.Barrier(2, timeout=60)

    def meet_at(number):
        return lambda band, _: band == number and both.wait()

    written = []
    Workers(Settings(threads=2), 1).run(
        range(2),
        meet_at(1),
        lambda band, data, _: data,
        lambda band, data: written.append((band, meet_at(0)(band, data))[0]),
        reads_in_order=True,
    )
    assert written == [0, 1]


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


def test_an_interrupt_ends_a_job_that_waits_for_its_pipe(tmp_path):
    command = [sys.executable, "-m", "tensortool", "unflatten", "--dim", "0", "--sizes", "2,-1"]
    command += ["-o", "out.npy", "--threads", "2", *ONE_MIB]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE) as job:
        # More than a pipe holds, so the job is under way when this returns.
        job.stdin.write(npy_bytes(noise(2_000_000))[:4_000_000])
        job.stdin.flush()
        job.send_signal(signal.SIGINT)
        assert job.wait(timeout=60) == 130
    assert not os.listdir(tmp_path)
