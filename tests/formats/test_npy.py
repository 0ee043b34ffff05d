import io
import os
import pickle
import random
import subprocess
import sys
import warnings
from contextlib import nullcontext

import numpy as np
import pytest

from tensortool.core.spec import ArraySpec
from tensortool.errors import FileError, FormatError, TensorToolError
from tensortool.formats.format import ReadOptions
from tensortool.formats.npy import build_header
from tensortool.formats.read import open_input
from tests.formats.files import assert_same, load, load_all, named, noise, npy_bytes, piped, save
from tests.support.posix import needs_posix

ARRAYS = {
    "float32": noise((2, 3, 4), "float32"),
    "float16": noise((1, 2, 3, 4, 5), "float16"),
    "bool": noise(7) > 99,
    "complex": noise((3, 2), "complex64"),
    "scalar": np.array(3.5),
    "empty": np.zeros((3, 0, 2), "int16"),
    "text": np.array(["a#b", "}c"]),
    "dates": np.array(["2020-01-01"], "datetime64[D]"),
    "records": np.array([(1, 2.5)], [("a} # axes=H,W", "i2"), ("1L", "f8")]),
    "version 2": np.zeros(2, [(f"field{n}", "u1") for n in range(4000)]),
    "version 3": np.ones(2, [("\N{SNOWMAN}", "i4")]),
}


@pytest.fixture(params=["file", "pipe"])
def deliver(request, stored):
    return piped if request.param == "pipe" else lambda data: nullcontext(stored(data))


def with_header(text, data=b""):
    body = text.encode() + b"\n"
    return b"\x93NUMPY\1\0" + len(body).to_bytes(2, "little") + body + data


def quiet_npy_bytes(array):
    with warnings.catch_warnings(action="ignore"):  # NumPy warns of versions 2 and 3
        return npy_bytes(array)


@pytest.mark.parametrize("name", ARRAYS)
def test_a_file_is_what_numpy_saves(name, tmp_path):
    array = ARRAYS[name]
    save(tmp_path / "a.npy", array, named("ABCDE"[: array.ndim]))
    assert (tmp_path / "a.npy").read_bytes() == quiet_npy_bytes(array)


def test_header_padding_matches_numpy_at_every_length():
    for length in range(1, 80):
        array = np.zeros(1, [("x" * length, "u1")])
        assert build_header(ArraySpec(array.shape, array.dtype)) == npy_bytes(array)[:-1]


@pytest.mark.parametrize("name", ARRAYS)
def test_reads_what_numpy_saves(name, deliver):
    with deliver(quiet_npy_bytes(ARRAYS[name])) as path:
        array, spec = load(path)
    assert_same(array, ARRAYS[name])
    assert spec == ArraySpec(array.shape, array.dtype)


@pytest.mark.parametrize("dtype", [">i2", ">f8", ">c8", ">U3", [("a", ">i4"), ("b", "<u2")]])
@pytest.mark.parametrize("order", "CF")
def test_any_byte_order_and_memory_order(dtype, order, deliver):
    stored = noise((3, 4, 5)).astype(dtype, order=order)
    with deliver(npy_bytes(stored)) as path:
        assert load(path)[0].tolist() == stored.tolist()


def test_a_large_strided_array_is_written_in_c_order(tmp_path):
    array = noise((2, 2100, 2100)).transpose(0, 2, 1)
    save(tmp_path / "a.npy", array)
    assert (tmp_path / "a.npy").read_bytes() == npy_bytes(array.copy())


def test_python_2_header(stored):
    data = with_header("{'descr': '|u1', 'fortran_order': False, 'shape': (1L, 2L), }", b"\5\6")
    assert load(stored(data))[0].tolist() == [[5, 6]]


def test_concatenated_arrays(deliver):
    arrays = [ARRAYS["float32"], ARRAYS["empty"], ARRAYS["scalar"]]
    with deliver(b"".join(map(npy_bytes, arrays))) as path:
        for (actual, _), expected in zip(load_all(path), arrays, strict=True):
            assert_same(actual, expected)


def test_unread_arrays_are_skipped(deliver):
    data = npy_bytes(noise(3_000_000)) + npy_bytes(noise(2))
    with deliver(data) as path, open_input(path, ReadOptions(), print) as inputs:
        assert [found.spec.shape for found in inputs] == [(3_000_000,), (2,)]


def test_only_the_first_array_of_a_named_file_can_be_reopened(stored):
    path = stored(npy_bytes(noise(3)) * 2)
    with open_input(path, ReadOptions(), print) as inputs:
        first, second = inputs
    assert second.reopen is None
    with pickle.loads(pickle.dumps(first.reopen))() as again:
        assert_same(again.source.read((slice(1, 3),)), noise(3)[1:])


@needs_posix("/dev/fd")
def test_an_array_arrives_while_the_pipe_is_still_open():
    reader, writer = os.pipe()
    os.write(writer, npy_bytes(noise(3)))
    with open_input(f"/dev/fd/{reader}", ReadOptions(), print) as inputs:
        assert_same(next(inputs).source.read((slice(0, 3),)), noise(3))
        os.close(writer)
        assert next(inputs, None) is None
    os.close(reader)


GOOD = npy_bytes(noise((2, 3), "int16"))
FIELDS = "{{'descr': {}, 'fortran_order': False, 'shape': {}}}"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"1 2 3\n4 5 6\n", "neither an array nor an image"),
        (GOOD[:40], "ends inside the .npy header"),
        (GOOD[:-1], "truncated.*only 11 follow"),
        (GOOD + b"more values", "more data follows"),
        (GOOD + GOOD[:-3], "truncated"),
        (b"\x93NUMPY\x09\0" + GOOD[8:], "version 9.0"),
        (b"\x93NUMPY\2\0\xff\xff\xff\xff", "claims to be"),
        (with_header(FIELDS.format("'<f4'", "(-1,)")), "header is damaged"),
        (with_header(FIELDS.format("'<f4'", (0, 10**30))), "header is damaged"),
        (with_header(FIELDS.format("'(2,)i4'", "()"), bytes(8)), "header is damaged"),
        (with_header(FIELDS.format("'u1'", "()") + " # axes=H,W", b"\0"), "header is damaged"),
        (with_header("(" * 9000), "header is damaged"),
        (with_header(FIELDS.format("'|O'", "(1,)"), b"cos\nabort\n(tR."), "pickled"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_its_cause(data, cause, deliver):
    with deliver(data) as path, pytest.raises(FormatError, match=cause):
        load_all(path)


def test_a_lying_header_allocates_nothing(deliver):
    data = with_header(FIELDS.format("'<f8'", (10**6, 10**6)))
    with deliver(data) as path, pytest.raises(TensorToolError, match=r"truncated|--max-memory"):
        load(path)


@pytest.mark.parametrize("name", ["missing.npy", "."])
def test_what_cannot_be_opened(name, tmp_path):
    with pytest.raises(FileError, match="cannot be read"):
        load(tmp_path / name)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_damaged_headers_and_streams_give_only_clean_errors(deliver):
    array = noise((2, 3, 4), "float32")
    one = (
        build_header(ArraySpec(array.shape, array.dtype, tuple("HWC"), "CMYK"), True)
        + array.tobytes()
    )
    chance, refused = random.Random(4), 0
    for _ in range(1000):
        data = bytearray(one * 2)
        for _ in range(chance.randint(1, 3)):
            start = chance.randrange(100) + chance.choice([0, len(one)])
            noise_byte = chance.choice(
                [*b"0123456789-(),'\"#{}[]\n\0OLVSUe.%=", chance.randrange(256)]
            )
            data[start : start + chance.randint(0, 2)] = [noise_byte] * chance.randint(0, 2)
        if chance.random() < 0.2:
            del data[chance.randrange(len(data)) :]
        with deliver(data) as path:
            try:
                load_all(path)
            except TensorToolError:
                refused += 1
    assert 800 < refused < 1000


def through_standard_output(monkeypatch, spec, **options):
    reader, writer = os.pipe()
    with open(writer, "w") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        notes = save("-", noise((2, 3, 4)), spec, **options)
    with open(reader, "rb") as pipe:
        return pipe.read(), notes


@pytest.mark.parametrize("axes", ["HWC", ("_b", "", "\N{GREEK SMALL LETTER LAMDA}")])
def test_names_and_colour_cross_a_pipe(axes, monkeypatch, stored):
    data, notes = through_standard_output(monkeypatch, named(axes, color="CMYK"))
    assert_same(np.load(io.BytesIO(data)), noise((2, 3, 4)))
    assert load(stored(data))[1] == named(axes, color="CMYK")._replace(shape=(2, 3, 4))
    assert not notes


@pytest.mark.parametrize("comment", ["axes=%1B[2J", "axes=a%20b", "color=%1B[2J"])
def test_a_comment_cannot_reach_the_terminal(comment, stored):
    data = with_header(FIELDS.format("'u1'", "(1,)") + " # " + comment, b"\0")
    with pytest.raises(FormatError, match="header is damaged"):
        load(stored(data))


def test_a_header_needs_no_newline(stored):
    data = npy_bytes(array := noise((2, 3))).replace(b" \n", b"  ", 1)
    assert_same(np.load(io.BytesIO(data)), array)
    assert_same(load(stored(data))[0], array)


def test_plain_omits_the_comment_and_says_what_is_lost(monkeypatch):
    data, notes = through_standard_output(monkeypatch, named("HWC", color="CMYK"), plain=True)
    assert data == npy_bytes(noise((2, 3, 4)))
    assert "CMYK" in notes


def test_standard_output_into_a_file_has_no_comment(monkeypatch, tmp_path):
    with open(tmp_path / "a.npy", "w") as file:
        monkeypatch.setattr(sys, "stdout", file)
        save("-", noise((2, 3)), named("HW"))
    assert (tmp_path / "a.npy").read_bytes() == npy_bytes(noise((2, 3)))


def test_unknown_keys_are_ignored(stored):
    data = with_header(FIELDS.format("'u1'", "(1,)") + " # unit={mm} axes=L it's", b"\0")
    assert load(stored(data))[1].names == ("L",)


def test_a_field_s_name_is_not_a_comment(stored):
    assert load(stored(npy_bytes(np.zeros(2, [("} # axes=A ", "u1")]))))[1].names is None


@pytest.mark.parametrize(("axes", "shape"), [("H,W,C", (1, 1, 3)), ("C,H,W", (3, 1, 1))])
def test_lab_from_a_pipe_is_offset_for_blending(axes, shape, stored):
    fields = FIELDS.format("'u1'", shape)
    path = stored(with_header(f"{fields} # axes={axes} color=Lab", b"\x32\xff\x01"))
    pixels, spec = load(path)
    assert (pixels.ravel().tolist(), spec.color) == ([50, 127, 129], "ICCLab")
    assert load(path, copies_values=True)[0].ravel().tolist() == [50, 255, 1]
    with pytest.raises(FormatError, match="no axis named C"):
        load(stored(with_header(f"{fields} # color=Lab", bytes(3))))


def test_only_the_libraries_that_are_needed_are_imported(stored, tmp_path):
    script = f"""
import sys
import tensortool.formats.registry
assert "numpy" not in sys.modules
from tensortool.core.resources import Resources
from tensortool.formats import format, read, registry, write
with read.open_input({str(stored(GOOD))!r}, format.ReadOptions(), print) as inputs:
    found = next(inputs)
    array = found.source.read((slice(0, 2), slice(0, 3)))
    with registry.NPY.load().open_output({str(tmp_path / "b.npy")!r}) as output:
        write.write_array(output, array, found.spec, format.WriteOptions(), Resources("cpu"))
heavy = {{"PIL", "imagecodecs", "tifffile", "cmap", "zipfile", "tempfile", "logging", "json"}}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_two_bytes_of_no_type_are_named_as_bfloat16(cli):
    np.save("a.npy", np.zeros(4, "V2"))
    assert "bfloat16" in cli("upsample a.npy --size 2 -o b.npy").stderr


def test_a_header_may_be_padded_after_its_newline(stored):
    header = b"{'descr': '|u1', 'fortran_order': False, 'shape': (4,), }\n".ljust(118)
    path = stored(b"\x93NUMPY\x01\x00\x76\x00" + header + bytes(range(4)))
    assert_same(load(path)[0], np.arange(4, dtype=np.uint8))


def test_a_pictures_depth_crosses_a_pipe(cli):
    white = np.full((2, 2), 1023, np.uint16)
    header = build_header(ArraySpec(white.shape, white.dtype, bits=10), annotated=True)
    result = cli("upsample --size 2,2 --dtype uint8 -o a.npy", stdin=header + white.tobytes())
    assert result.status == 0
    assert_same(np.load("a.npy"), np.full((2, 2), 255, np.uint8))


@pytest.mark.parametrize("fields", [{"channels": ((None, 5),)}, {"storage": (7,)}, {"bits": 99}])
def test_a_comment_with_impossible_fields_is_damage(stored, fields):
    header = build_header(ArraySpec((1,), np.dtype("u2"), **fields), annotated=True)
    with pytest.raises(FormatError, match="header is damaged"):
        load(stored(header + bytes(2)))
