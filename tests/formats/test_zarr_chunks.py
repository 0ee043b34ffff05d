"""Chunks that are coded without zarr's event loop hold what zarr itself reads and writes."""

import multiprocessing
import threading

import numcodecs
import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec
from zarr.codecs.numcodecs import Delta
from zarr.storage import MemoryStore

import tensortool as tt
from tensortool.core import boxes
from tensortool.core.spec import ArraySpec
from tensortool.errors import FormatError
from tensortool.formats.format import WriteOptions
from tensortool.formats.registry import is_store
from tensortool.formats.zarr_chunks import Header, Layout, ZarrSource, create_array, open_root
from tensortool.system import native
from tensortool.system.store import StoreOutput

pytestmark = pytest.mark.filterwarnings("ignore:Numcodecs codecs")

VALUES = np.random.default_rng(0).integers(1, 5000, (5, 21, 18), np.uint16)
SPEC, CHUNKS = ArraySpec(VALUES.shape, VALUES.dtype), (2, 8, 4)
STORES = {
    "zstd": dict,
    "raw": lambda: {"compressors": None},
    "big-endian": lambda: {"serializer": BytesCodec(endian="big"), "compressors": GzipCodec()},
    "transposed": lambda: {"filters": TransposeCodec(order=(2, 0, 1))},
    "checksum": lambda: {"compressors": [BloscCodec(), Crc32cCodec()]},
    "numcodecs": lambda: {"filters": Delta(dtype="u2"), "compressors": BloscCodec()},
    "shards": lambda: {"shards": (4, 16, 8)},
    "2": lambda: {"zarr_format": 2, "compressors": numcodecs.Blosc(), "fill_value": None},
    "2, raw": lambda: {"zarr_format": 2, "compressors": None, "dtype": ">u2"},
    "2, Fortran": lambda: {"zarr_format": 2, "order": "F", "filters": numcodecs.Delta("<u2")},
}


def create(store, kind):
    """Leave the first chunks unwritten."""
    settings = {"dtype": VALUES.dtype, "fill_value": 7} | STORES[kind]()
    array = zarr.create_array(store, shape=VALUES.shape, chunks=CHUNKS, **settings)
    array[2:] = VALUES[2:]
    return array


@pytest.mark.parametrize("is_folder", [True, False])
@pytest.mark.parametrize("kind", STORES)
def test_any_box_is_read_as_zarr_reads_it(tmp_path, kind, is_folder):
    store = str(tmp_path) if is_folder else MemoryStore()
    expected = create(store, kind)[...]
    array = open_root(store) if is_folder else zarr.open(store, mode="r")
    source = ZarrSource(array, SPEC, threads=None)
    for box in (boxes.whole(SPEC.shape), np.s_[1:4, 7:21, 3:5], np.s_[3:3, 0:4, 0:4]):
        np.testing.assert_array_equal(source.read(box), expected[box])


@pytest.mark.parametrize("share", [0, 0.5])
@pytest.mark.parametrize("kind", STORES)
def test_a_cut_chunk_is_an_error(tmp_path, kind, share):
    create(tmp_path, kind)
    path = max(each for each in tmp_path.rglob("[0-9]*") if each.is_file())
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(FormatError, match="damaged"):
        tt.load(tmp_path)


@pytest.mark.parametrize("compression", [None, 0, 3])
@pytest.mark.parametrize(
    "layout", [Layout(CHUNKS), Layout(CHUNKS, (4, 16, 8)), Layout(CHUNKS, version=2)], ids=str
)
def test_zarr_reads_each_layout(tmp_path, layout, compression):
    options = WriteOptions(compression=compression)
    with StoreOutput(tmp_path / "a", is_store) as output:
        sink = create_array(output, SPEC, Header(None, None, {}, 0), options, layout)
        for number, box in enumerate(boxes.cover(boxes.whole(SPEC.shape), sink.chunks)):
            with sink.share()() as shared:
                (shared if number % 2 else sink).write(box, VALUES[box])
        written = zarr.open_array(output.root, mode="r")
        assert Layout(written.chunks, written.shards, written.metadata.zarr_format) == layout
        np.testing.assert_array_equal(written[...], VALUES)


def test_one_thread_decodes_every_chunk(tmp_path, monkeypatch):
    create(tmp_path, "zstd")
    threads, decode = set(), zarr.codecs.ZstdCodec._decode_sync

    def recording(*arguments):
        threads.add(threading.current_thread())
        return decode(*arguments)

    monkeypatch.setattr(zarr.codecs.ZstdCodec, "_decode_sync", recording)
    ZarrSource(open_root(str(tmp_path)), SPEC, threads=1).read(boxes.whole(SPEC.shape))
    assert threads == {threading.current_thread()}


@pytest.mark.skipif(not native.FORKS_SAFELY, reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_reads_after_its_parent(tmp_path):
    create(tmp_path, "zstd")
    expected = tt.load(tmp_path).array
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(_values, [tmp_path]).get(30), expected)


def _values(path):
    return tt.load(path).array
