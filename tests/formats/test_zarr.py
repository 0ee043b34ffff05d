import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numcodecs
import numpy as np
import pytest
import zarr
from zarr.codecs import BloscCodec

from tensortool.core import boxes
from tensortool.core.spec import ArraySpec
from tensortool.errors import FormatError
from tensortool.formats.format import ReadOptions, WriteOptions
from tensortool.formats.read import open_input
from tensortool.formats.registry import format_named
from tests.formats.files import assert_same, load, named, noise, save

ZARR = format_named("zarr")
ARRAY = noise((40, 60), "uint16")
DOUBLED = ARRAY.repeat(2, 0).repeat(2, 1)
DOUBLE = "upsample --scale-factor 2 --mode nearest"
LAYOUTS = {
    "version 3": {},
    "uncompressed": {"compressors": None},
    "blosc": {"compressors": BloscCodec(cname="lz4")},
    "sharded": {"shards": (32, 32)},
    "version 2": {"zarr_format": 2, "order": "F", "compressors": numcodecs.Blosc()},
}


@pytest.fixture(autouse=True)
def _in_a_fresh_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(path="in.zarr", data=ARRAY, **settings):
    return zarr.create_array(path, data=data, **{"chunks": (16, 16)} | settings)


def first_chunk(array):
    return Path("in.zarr", array.metadata.encode_chunk_key((0, 0)))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_reads_by_inner_chunks(layout):
    make(data=ARRAY.astype(">u2"), **LAYOUTS[layout])
    with open_input("in.zarr/", ReadOptions(), print) as inputs:
        (found,) = inputs
    assert (found.format, found.source.chunks) == ("zarr", (16, 16))
    with pickle.loads(pickle.dumps(found.reopen))() as again:
        assert_same(again.source.read(np.s_[3:39, 20:60]), ARRAY[3:39, 20:60])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_missing_chunk_is_the_fill_value(layout):
    first_chunk(make(fill_value=7, **LAYOUTS[layout])).unlink()
    assert (load("in.zarr")[0][:16, :16] == 7).all()


@pytest.mark.parametrize("kept", [0, 10, -10])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_truncated_chunk_is_refused(layout, kept):
    chunk = first_chunk(make(**LAYOUTS[layout]))
    chunk.write_bytes(chunk.read_bytes()[:kept])
    with pytest.raises(FormatError, match="chunk of the Zarr store is damaged"):
        load("in.zarr")


@pytest.mark.parametrize("text", ["", "{}", "[1]", '{"zarr_format": 3, "node_type": "array"}'])
def test_damaged_metadata_is_refused(text):
    make()
    Path("in.zarr/zarr.json").write_text(text)
    with pytest.raises(FormatError):
        load("in.zarr")


@pytest.mark.parametrize("role", ["filters", "compressors"])
def test_pickled_chunks_are_never_loaded(role):
    make(zarr_format=2, **{role: numcodecs.Pickle()})
    with pytest.raises(FormatError, match="pickle"):
        load("in.zarr")


def test_strings_of_varying_length_are_refused():
    zarr.create_array("in.zarr", shape=(3,), dtype=str)
    with pytest.raises(FormatError, match="never loaded"):
        load("in.zarr")


@pytest.mark.parametrize("version", [2, 3])
def test_a_key_picks_an_array_of_a_group(version):
    group = zarr.open_group("in.zarr", mode="w", zarr_format=version)
    with pytest.raises(FormatError, match="no array in it"):
        load("in.zarr")
    group.create_array("labels/0", data=ARRAY)
    Path("in.zarr/README").touch()
    assert_same(load("in.zarr")[0], ARRAY)
    group.create_array("image", data=ARRAY + 1)
    for key in ("labels/0", "/labels/0", "labels"):
        assert_same(load("in.zarr", key=key)[0], ARRAY)
    assert_same(load("in.zarr/labels/0")[0], ARRAY)
    for key in (None, "absent"):
        with pytest.raises(FormatError, match="--key: 'image', 'labels/0'"):
            load("in.zarr", key=key)
    with open_input("in.zarr", ReadOptions(every_member=True), print) as inputs:
        assert [found.key for found in inputs] == ["image", "labels/0"]


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({"dimension_names": ["y", None]}, ("y", None)),
        ({"zarr_format": 2, "attributes": {"_ARRAY_DIMENSIONS": ["y", "x"]}}, ("H", "W")),
        ({"dimension_names": ["x", "x"]}, ("x", "axis1")),
        ({"dimension_names": ["a b", "x"]}, ("axis0", "x")),
        ({"attributes": {"_ARRAY_DIMENSIONS": "yx"}}, None),
    ],
)
def test_axis_names_are_read_or_get_stand_ins(settings, names):
    make(**settings)
    assert load("in.zarr")[1].names == names


@pytest.mark.parametrize("shape", [(), (3, 0), (5, 4)])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "complex64"])
def test_round_trip(shape, dtype):
    array = np.asarray(noise(shape, "float32") * 9).round().clip(0).astype(dtype)
    save("out.zarr", np.asarray(array))
    assert_same(load("out.zarr")[0], array)


@pytest.mark.parametrize("compression", [None, 0, 9])
def test_any_damage_to_an_output_is_noticed(compression):
    save("in.zarr", ARRAY % 4, compression=compression)
    chunk = first_chunk(zarr.open_array("in.zarr"))
    data = bytearray(chunk.read_bytes())
    assert (len(data) < ARRAY.nbytes) == (compression != 0)
    data[len(data) // 2] ^= 1
    chunk.write_bytes(data)
    with pytest.raises(FormatError, match="CRC"):
        load("in.zarr")


def test_chunks_have_only_codecs_that_gdal_reads_and_no_date():
    save("in.zarr", ARRAY)
    array = zarr.open_array("in.zarr")
    assert [codec.to_dict()["name"] for codec in array.compressors] == ["blosc", "gzip"]
    assert first_chunk(array).read_bytes()[4:8] == bytes(4)


@pytest.mark.parametrize("output", ["out.zarr", "out.ome.zarr"])
def test_an_output_that_has_lost_a_chunk_is_made_again(output, cli):
    make(dimension_names=["y", "x"])
    cli(f"{DOUBLE} in.zarr -o {output}")
    (chunk,) = Path(output).glob("**/c/0/0")
    chunk.unlink()
    assert cli(f"{DOUBLE} in.zarr -o {output} --skip-existing").status == 0
    assert_same(load(output)[0], DOUBLED)


def test_what_is_lost_is_noted():
    notes = save("out.zarr", noise((2, 2)), named("HW", palette=bytes(1024), color="CMYK"))
    assert "cannot hold a palette" in notes
    assert "CMYK" in notes


@pytest.mark.parametrize(
    ("shape", "chunks"),
    [
        ((16_000, 18_000), (1024, 1024)),
        ((9000, 9000, 3), (512, 512, 3)),
        ((600, 600, 600), (64, 128, 128)),
        ((30, 40), (30, 40)),
    ],
)
def test_chunks_are_compact(shape, chunks):
    with ZARR.load().open_output("out.zarr") as output:
        sink = ZARR.load().create(output, ArraySpec(shape, ARRAY.dtype), WriteOptions(), print)
    assert sink.chunks == chunks


def test_other_processes_can_write_their_own_chunks():
    spec, options = ArraySpec(ARRAY.shape, ARRAY.dtype), WriteOptions(max_memory=8192)
    with ZARR.load().open_output("out.zarr") as output:
        sink = ZARR.load().create(output, spec, options, print)
        for box in boxes.cover(boxes.whole(ARRAY.shape), sink.chunks):
            with pickle.loads(pickle.dumps(sink.share()))() as remote:
                remote.write(box, ARRAY[box])
        output.commit()
    assert_same(zarr.open_array("out.zarr")[:], ARRAY)


@pytest.mark.parametrize("output", ["out.zarr", "out.zarr/", "out --format zarr"])
def test_from_store_to_store(output, cli):
    make(dimension_names=["y", "x"])
    if output.endswith("/"):
        # Shells complete an existing store so. A new name with a slash is a plain directory.
        zarr.create_array(output, shape=(1,), dtype="uint8")
    assert cli(f"{DOUBLE} in.zarr/ -o {output}").status == 0
    result = zarr.open_array(output.split()[0], zarr_format=3)
    assert_same(result[:], DOUBLED)
    assert result.metadata.dimension_names == ("y", "x")


def test_a_store_larger_than_memory_is_streamed(cli):
    array = noise((1500, 1400), "uint16")
    make(data=array, chunks=(100, 100))
    assert cli(f"{DOUBLE} in.zarr -o out.zarr --max-memory 2M").status == 0
    assert_same(zarr.open_array("out.zarr")[:], array.repeat(2, 0).repeat(2, 1))


def test_an_index_map_can_be_a_store(cli):
    make()
    assert (
        cli("adaptive-maxpool in.zarr --output-size 4,6 -o max.npy --indices at.zarr").status == 0
    )
    assert_same(ARRAY.ravel()[zarr.open_array("at.zarr")[:]], np.load("max.npy"))


def test_a_replaced_store_survives_a_failure(cli):
    make("out.zarr")
    first_chunk(make()).write_bytes(b"damaged")
    result = cli(f"{DOUBLE} in.zarr -o out.zarr --overwrite")
    assert result.status == 1
    assert "damaged" in result.stderr
    assert_same(zarr.open_array("out.zarr")[:], ARRAY)
    assert sorted(os.listdir()) == ["in.zarr", "out.zarr"]


@pytest.mark.parametrize(
    ("output", "cause"), [("-o out.zarr", "cannot hold <U1"), ("-o - --format zarr", "directory")]
)
def test_impossible_outputs_are_refused(output, cause, cli):
    np.save("in.npy", np.array(list("abcd")))
    result = cli(f"unflatten in.npy --dim 0 --sizes 2,2 {output}")
    assert result.status
    assert cause in result.stderr
    assert os.listdir() == ["in.npy"]


def test_a_group_with_files_of_its_own_is_a_folder(cli):
    zarr.create_group("data").create_array("inner", data=ARRAY)
    np.save("data/outer.npy", ARRAY)
    assert cli(f"{DOUBLE} data -o out").status == 0
    assert sorted(os.listdir("out")) == ["inner", "outer.npy"]


@pytest.mark.parametrize("other", ["outer.npy", "photos/outer.npy"])
def test_files_in_a_store_are_noted_and_never_replaced(other, cli):
    np.save("x.npy", ARRAY)
    assert cli(f"{DOUBLE} x.npy --layout HW -o a.ome.zarr").status == 0
    os.renames("x.npy", f"a.ome.zarr/{other}")
    assert f"leaves out '{Path(other).parts[0]}'" in cli("info a.ome.zarr").stderr
    np.save("x.npy", ARRAY)
    assert f"would lose {other!r}" in cli(f"{DOUBLE} x.npy -o a.ome.zarr --overwrite").stderr


@pytest.mark.parametrize("files", ["in.zarr -o out.npy", "in.npy -o out.zarr"])
def test_a_missing_extra_is_named(files):
    make()
    np.save("in.npy", ARRAY)
    script = "import sys; sys.modules['zarr'] = None; from tensortool.__main__ import main; main()"
    command = [sys.executable, "-c", script, *f"{DOUBLE} {files}".split()]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode
    assert "pip install '.[zarr]'" in result.stderr
    assert sorted(os.listdir()) == ["in.npy", "in.zarr"]


def test_a_no_data_value_beyond_any_type_is_refused():
    make(attributes={"nodata": 10**400})
    with pytest.raises(FormatError, match="too large"):
        load("in.zarr")


def test_a_length_that_no_index_can_reach_is_refused(cli):
    zarr.create_array("a.zarr", shape=(4, 4), dtype="u1")
    metadata = Path("a.zarr/zarr.json")
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"shape": [2**63, 4]}))
    assert "impossible shape" in cli("upsample a.zarr --size 2,2 -o b.npy").stderr
