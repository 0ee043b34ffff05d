"""How the files of a directory share threads and memory, seen from the calls that read them."""

import builtins
import collections
import os
import threading
import time

import numpy as np
import pytest
from PIL import Image, _avif

from tensortool.ops import auto
from tensortool.system import native
from tests.cli.arrays import noise

# Of one file's input and result together.
FILE_BYTES = 5 * 10 * 10 * 4


class Crowd:
    """Counts the most threads that were in `visit` at once."""

    def __init__(self):
        self._inside, self.most = [], 0

    def visit(self, *_):
        self._inside.append(None)
        time.sleep(0.01)
        self.most = max(self.most, len(self._inside))
        self._inside.pop()


@pytest.fixture
def double(cli, monkeypatch):
    """Enlarge a directory of arrays, telling `watch` which file's values are being read."""

    def run(count, side, watch, *options):
        os.mkdir("in")
        for number in range(count):
            np.save(f"in/{number}", np.zeros((side, side), np.float32))
        read_at = native.read_at

        def watched(descriptor, position, buffer):
            if position:
                watch(os.fstat(descriptor).st_ino)
            return read_at(descriptor, position, buffer)

        monkeypatch.setattr(native, "read_at", watched)
        result = cli("upsample in -o out --scale-factor 2 --device cpu", *options)
        assert result.status == 0, result.stderr
        assert len(os.listdir("out")) == count

    return run


@pytest.mark.parametrize(("count", "each"), [(8, 1), (4, 1), (2, 2), (1, 4)])
def test_files_run_together_and_share_the_threads(double, band_bytes, count, each):
    together, met = threading.Barrier(4, timeout=60), set()
    readers = collections.defaultdict(set)

    def watch(file):
        thread = threading.get_ident()
        readers[file].add(thread)
        if thread not in met:
            met.add(thread)
            together.wait()

    band_bytes(64 << 10)
    double(count, 200, watch, "--threads", 4)
    assert len(met) == 4
    assert [len(threads) for threads in readers.values()] == [each] * count


@pytest.mark.parametrize(("limit", "most"), [(3 * FILE_BYTES, 2), (FILE_BYTES // 2, 1)])
def test_files_in_flight_stay_within_the_memory_limit(double, limit, most):
    crowd = Crowd()
    double(12, 10, crowd.visit, "--threads", 6, "--max-memory", limit)
    assert 1 <= crowd.most <= most


def test_encoded_files_wait_for_memory_before_they_are_read(cli, monkeypatch):
    os.mkdir("in")
    for number in range(8):
        Image.fromarray(noise(100, 100, dtype=np.uint8)).save(f"in/{number}.png")
    crowd, real_open = Crowd(), open

    def watched(file, *arguments, **options):
        if str(file).endswith(".png"):
            crowd.visit()
        return real_open(file, *arguments, **options)

    monkeypatch.setattr(builtins, "open", watched)
    limit = 4 * os.path.getsize("in/0.png")
    result = cli("upsample in -o out --size 2 --threads 4 --max-memory", limit)
    assert result.status == 0, result.stderr
    assert crowd.most == 1


def test_a_look_at_the_values_waits_for_memory(cli, monkeypatch):
    os.mkdir("in")
    for number in range(8):
        Image.new("L", (300, 300)).save(f"in/{number}.png")
    crowd, texture_of = Crowd(), auto.texture_of

    def watched(blocks, spec):
        texture = texture_of(blocks, spec)
        crowd.visit()
        return texture

    monkeypatch.setattr(auto, "texture_of", watched)
    result = cli("resize in -o out --size 2 --threads 4 --max-memory 200K")
    assert result.status == 0, result.stderr
    assert crowd.most == 1


@pytest.mark.parametrize("suffix", ["avif", "tif"])
def test_codecs_start_no_threads_beyond_the_limit(cli, monkeypatch, suffix):
    asked, save = [], Image.Image.save

    def watched(image, *arguments, **options):
        asked.append(options["max_threads"])
        save(image, *arguments, **options)

    Image.fromarray(noise(600, 600, dtype=np.uint8)).save(f"in.{suffix}", compression="tiff_lzw")
    monkeypatch.setattr(Image.Image, "save", watched)
    monkeypatch.setattr(threading.Thread, "start", lambda _: pytest.fail("a thread was started"))
    decoder = _avif.AvifDecoder
    monkeypatch.setattr(
        _avif, "AvifDecoder", lambda *given: asked.append(given[2]) or decoder(*given)
    )
    assert cli(f"upsample in.{suffix} --size 32 --threads 1 -o out.{suffix}").status == 0
    assert suffix == "tif" or asked == [1, 1]
