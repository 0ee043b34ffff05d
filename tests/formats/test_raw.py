import os
import pickle

import numpy as np
import pytest
import tifffile

from tensortool.core import boxes
from tensortool.core.pipeline import Access
from tensortool.core.spec import ArraySpec
from tensortool.formats.format import ReadOptions, WriteOptions
from tensortool.formats.read import open_input
from tensortool.formats.registry import NPY, format_named
from tensortool.system.output import Output
from tests.formats.files import assert_same, noise, npy_bytes, piped
from tests.support.posix import needs_posix

ARRAY = noise((4, 5, 6), "int32")
SPEC = ArraySpec(ARRAY.shape, ARRAY.dtype)


@pytest.mark.parametrize("shape", [(7,), (9, 8, 7), (3, 4, 20_000), (3, 900, 300)])
def test_a_file_gives_any_box(shape, stored):
    array, random = noise(shape, "int32"), np.random.default_rng(0)
    with open_input(stored(npy_bytes(array.astype(">i4"))), ReadOptions(), print) as inputs:
        source = next(inputs).source
        for _ in range(20):
            box = tuple(slice(*sorted(random.integers(0, n + 1, 2).tolist())) for n in shape)
            assert_same(source.read(box), array[box])


def test_a_pipe_gives_boxes_in_order_and_skips_the_rest():
    with piped(npy_bytes(ARRAY)) as path, open_input(path, ReadOptions(), print) as inputs:
        source = next(inputs).source
        assert source.access is Access.FORWARD
        for box in list(boxes.cover(boxes.whole(ARRAY.shape), (1, 2, 6)))[1::2]:
            assert_same(source.read(box), ARRAY[box])


@pytest.mark.parametrize("shared", [False, True])
def test_a_temporary_file_takes_boxes_in_any_order(shared, tmp_path):
    def fill(sink):
        for box in reversed(list(boxes.cover(boxes.whole(ARRAY.shape), (3, 2, 4)))):
            sink.write(box, ARRAY[box])

    with Output(tmp_path / "a.npy") as output:
        sink = NPY.load().create(output, SPEC, WriteOptions(), print)
        if shared:
            with pickle.loads(pickle.dumps(sink.share()))() as remote:
                fill(remote)
        else:
            fill(sink)
        sink.finish()
        output.commit()
    assert (tmp_path / "a.npy").read_bytes() == npy_bytes(ARRAY)


def test_short_runs_are_written_together(tmp_path, monkeypatch):
    array = noise((50, 40, 6), "int32")
    positions, write_at = [], Output.write_at
    monkeypatch.setattr(Output, "write_at", lambda *a: positions.append(a[1]) or write_at(*a))
    with Output(tmp_path / "a.npy") as output:
        sink = NPY.load().create(output, ArraySpec(array.shape, array.dtype), WriteOptions(), print)
        for box in boxes.cover(boxes.whole(array.shape), (50, 40, 2)):
            sink.write(box, array[box])
        output.commit()
    assert (tmp_path / "a.npy").read_bytes() == npy_bytes(array)
    assert len(positions) == 3


def test_a_tiff_keeps_the_tags_that_follow_its_values(tmp_path, monkeypatch):
    monkeypatch.setattr("tensortool.formats.tiff.write._MOST_HELD_BYTES", 0)
    spec, options = SPEC._replace(names=("Z", "H", "W")), WriteOptions(compression=0)
    with Output(tmp_path / "a.tif") as output:
        sink = format_named("tiff").load().create(output, spec, options, print)
        for box in boxes.cover(boxes.whole(ARRAY.shape), (4, 5, 2)):
            sink.write(box, ARRAY[box])
        sink.finish()
        output.commit()
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        assert_same(np.array([page.asarray() for page in tiff.pages]), ARRAY)


@needs_posix("/dev/fd")
def test_a_pipe_gets_nothing_before_the_first_box():
    reader, writer = os.pipe()
    with Output(f"/dev/fd/{writer}") as output:
        sink = NPY.load().create(output, SPEC, WriteOptions(), print)
        assert sink.in_order
        assert sink.share() is None
    os.close(writer)
    with open(reader, "rb") as pipe:
        assert pipe.read() == b""
