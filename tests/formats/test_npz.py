import io
import zipfile

import numpy as np
import pytest

from tensortool.errors import FormatError
from tensortool.formats.format import ReadOptions
from tensortool.formats.read import open_input
from tests.formats.files import assert_same, load, noise, npy_bytes, piped, save


def archive(**arrays):
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


def zipped(name, content):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as opened:
        opened.writestr(name, content)
    return file.getvalue()


@pytest.mark.parametrize("compression", [None, 6])
def test_round_trip(compression, tmp_path):
    array = noise((30, 40), "float32").round()
    save(tmp_path / "a.npz", array, compression=compression)
    assert_same(np.load(tmp_path / "a.npz")["arr_0"], array)
    assert_same(load(tmp_path / "a.npz")[0], array)
    assert ((tmp_path / "a.npz").stat().st_size < array.nbytes) == bool(compression)


def test_key_picks_a_member_from_a_pipe():
    with piped(archive(left=noise(3), right=noise((4, 2)).T)) as path:
        assert_same(load(path, key="right")[0], noise((4, 2)).T)


def test_every_member(stored):
    path = stored(archive(left=noise(3), right=noise(4)))
    with open_input(path, ReadOptions(every_member=True), print) as inputs:
        assert [(found.key, found.spec.size) for found in inputs] == [("left", 3), ("right", 4)]


@pytest.mark.parametrize("key", [None, "middle"])
def test_members_are_listed(key, stored):
    with pytest.raises(FormatError, match="--key: 'left', 'right'"):
        load(stored(archive(left=noise(3), right=noise(4))), key=key)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (archive(a=np.array([None])), "pickled"),
        (archive(a=noise(500))[:300], "damaged"),
        (archive(a=np.zeros(50_000, "u1")).replace(bytes(40_000), b"\1" * 40_000), "CRC"),
        (zipped("a.npy", npy_bytes(noise(9))[:-1]), "truncated"),
        (zipped("a.npy", npy_bytes(noise(9)) + b"!"), "more data"),
        (zipped("data.pkl", b""), "no .npy array"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_archives(data, cause, stored):
    with pytest.raises(FormatError, match=cause):
        load(stored(data))


def test_the_checksum_is_tested_when_only_a_part_is_read(stored):
    path = stored(archive(a=np.zeros(50_000, "u1")).replace(bytes(40_000), b"\1" * 40_000))
    with open_input(path, ReadOptions(), print) as inputs:
        next(inputs).source.read((slice(0, 9),))
        with pytest.raises(FormatError, match="CRC"):
            next(inputs)
