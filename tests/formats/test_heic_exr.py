"""The optional formats, and those that are only named.

The files in `data` are `gradient(22, 34)`, encoded by pillow-heif at quality 80: `turned.heic` with
orientation 6 and a copyright, and `deep.heic` in 10 bits with primaries 9 and transfer 16.
"""

import io
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import OpenEXR
import pytest
import tifffile

from tensortool.errors import FormatError
from tensortool.formats import registry
from tests.formats.files import assert_same, gradient, load, named, noise, pillow_bytes, save
from tests.formats.pictures import DATA, exr


def planes_of(path):
    channels = OpenEXR.File(str(path), separate_channels=True).channels()
    return {name: channel.pixels for name, channel in channels.items()}


def test_heic_is_turned_once():
    pixels, spec = load(DATA / "turned.heic", keep_metadata=True)
    assert np.abs(pixels - np.rot90(gradient(22, 34), -1).astype(int)).mean() < 2
    assert b"Someone" in spec.metadata.exif


@pytest.mark.parametrize("change", [b"irot\3", b"imir\1"])
def test_a_heic_s_orientation_can_be_ignored(change, stored):
    data, notes = (DATA / "turned.heic").read_bytes(), []
    assert data.count(b"irot\3") == 1
    pixels, _ = load(stored(data.replace(b"irot\3", change)), notes, ignore_orientation=True)
    assert np.abs(pixels - gradient(22, 34).astype(int)).mean() < 2
    assert notes == []


def test_deep_heic_keeps_its_bits_and_cicp():
    pixels, spec = load(DATA / "deep.heic")
    assert np.abs(pixels / 4 - gradient(22, 34)).mean() < 2
    assert (spec.bits, spec.color_tags.cicp) == (10, (9, 16))


def test_a_truncated_heic_is_refused(stored):
    with pytest.raises(FormatError, match="HEIC"):
        load(stored((DATA / "turned.heic").read_bytes()[:-40]))


@pytest.fixture
def phone(cli):
    os.mkdir("in")
    shutil.copy(DATA / "turned.heic", "in/a.HEIC")
    Path("in/b.jpg").write_bytes(pillow_bytes(gradient(), "jpeg"))
    for name in ("c.jxl", "d.MOV", "e.mov", "f.aae", ".hidden"):
        Path("in", name).touch()


@pytest.mark.usefixtures("phone")
def test_a_folder_s_heic_becomes_png_and_the_rest_is_named(cli):
    result = cli("upsample in --scale-factor 1 -o out")
    assert (result.status, sorted(os.listdir("out"))) == (0, ["a.png", "b.jpg"])
    assert "left out: 2 video, 1 JPEG XL, 1 .aae" in result.stderr
    assert "HEIC is read, but not written" in cli("upsample in/b.jpg --size 4 -o b.heic").stderr


@pytest.mark.usefixtures("phone")
def test_without_the_extra_the_error_names_it(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.delitem(sys.modules, "tensortool.formats.heic", raising=False)
    registry.FormatEntry.load.cache_clear()
    for arguments in ("in -o out", "in/a.HEIC -o a.png"):
        result = cli(f"upsample --scale-factor 1 {arguments}")
        assert result.status == 1
        assert "HEIC format needs" in result.stderr
        assert "[heic]" in result.stderr


@pytest.mark.parametrize(
    ("start", "name"),
    [(b"\xff\x0a", "JPEG XL"), (bytes(128) + b"DICM", "DICOM"), (b"\0\0\0\x14ftypqt  ", "video")],
)
def test_a_known_format_is_named(start, name, stored):
    with pytest.raises(FormatError, match=f"its format is {name},"):
        load(stored(start + bytes(99)))


@pytest.mark.parametrize("dtype", ["float16", "float32", "uint32"])
@pytest.mark.parametrize("names", ["Y", "YA", "RGB", "RGBA"])
def test_exr_is_read_and_written_exactly(dtype, names, stored, tmp_path):
    planes = {name: noise((9, 7), dtype, seed) for seed, name in enumerate(names)}
    pixels, spec = load(stored(exr(dict(planes))))
    assert_same(pixels, np.dstack(list(planes.values())).squeeze())
    assert (spec.color == "premultiplied") == ("A" in names)
    assert save(tmp_path / "out.exr", pixels, spec) == ""
    np.testing.assert_equal(planes_of(tmp_path / "out.exr"), planes)


def test_exr_keeps_its_channels_names_and_tags(cli):
    planes = {name: noise((4, 6), "float16", seed) for seed, name in enumerate("RGB")}
    planes |= {"Z": noise((4, 6), "float32"), "normal.X": noise((4, 6), "float16")}
    tags = {"chromaticities": (0.75, 0.25, 0.25, 0.75, 0.125, 0.0, 0.5, 0.5), "owner": "Someone"}
    Path("in.exr").write_bytes(exr(dict(planes), xDensity=72.0, **tags))
    assert cli("upsample in.exr --scale-factor 2 --keep-metadata -o out.exr").status == 0
    doubled = {name: plane.repeat(2, 0).repeat(2, 1) for name, plane in planes.items()}
    np.testing.assert_equal(planes_of("out.exr"), doubled)
    header = OpenEXR.File("out.exr").header()
    assert {key: header[key] for key in (*tags, "xDensity")} == {**tags, "xDensity": 144}


def test_a_microscope_s_channels_become_an_exr_s(cli):
    stack = noise((3, 5, 6), "float32")
    tifffile.imwrite("in.tif", stack, imagej=True, metadata={"axes": "CYX"})
    assert cli("upsample in.tif --scale-factor 1 -o out.exr").status == 0
    assert_same(load("out.exr")[0], np.moveaxis(stack, 0, -1))


def test_many_unnamed_channels_keep_their_order(tmp_path):
    save(tmp_path / "a.exr", noise((3, 5, 12), "float32"), named("HWC"))
    assert_same(load(tmp_path / "a.exr")[0], noise((3, 5, 12), "float32"))


def test_a_damaged_exr_is_refused_with_nothing_on_standard_output(stored, capfd):
    data = exr({"Y": noise((40, 50), "float32")})
    for kept in (20, len(data) - 100):
        with pytest.raises(FormatError, match="EXR"):
            load(stored(data[:kept]))
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize(
    ("order", "spared"), [("INCREASING_Y", np.s_[:32]), ("DECREASING_Y", np.s_[-32:])]
)
def test_lenient_reading_keeps_an_exr_s_rows_before_a_cut(order, spared, cli):
    values = np.random.default_rng(0).random((96, 20), np.float32)
    header = {"type": OpenEXR.scanlineimage, "lineOrder": getattr(OpenEXR, order)}
    OpenEXR.File(header, {"Y": values}).write("whole.exr")
    data, command = Path("whole.exr").read_bytes(), "upsample - --scale-factor 1 -o out.npy"
    cut = data[: len(data) * 2 // 3]
    assert "--lenient" in cli(command, stdin=cut).stderr
    assert "an EXR file is damaged" in cli(command, "--lenient", stdin=cut).stderr
    np.testing.assert_array_equal(np.load("out.npy")[spared], values[spared])


def test_an_exr_with_a_preview_is_read(stored):
    depth = noise((6, 8), "float32")
    path = stored(exr({"Y": depth}, preview=OpenEXR.PreviewImage(4, 3)))
    pixels, spec = load(path, in_place=True)
    assert_same(pixels, depth)
    assert not spec.left_out


def test_an_exr_whose_names_are_damaged_is_refused(stored):
    data = exr({"Y": noise((6, 8), "float32")}, owner="Someone")
    with pytest.raises(FormatError, match="EXR"):
        load(stored(data.replace(b"owner", b"own\xffr")))


def test_a_damaged_first_part_is_not_replaced_by_the_second(stored, capsys):
    ramp, file = np.arange(640, dtype="f4").reshape(16, 40), io.BytesIO()
    OpenEXR.File([OpenEXR.Part({}, {"Y": ramp}, name) for name in "ab"]).write(file)
    data = bytearray(file.getvalue())
    assert load(stored(bytes(data)))[1].left_out == ("further parts",)
    start = data.index(b"\x78\x5e")  # of the first part's zlib stream
    data[start : start + 20] = bytes(20)
    with pytest.raises(FormatError, match="EXR"):
        load(stored(bytes(data)))
    assert capsys.readouterr().out == ""


def test_exr_channels_keep_their_own_types(cli):
    planes = {name: noise((4, 6), "float16", seed) for seed, name in enumerate("RGB")}
    planes |= {"Z": noise((4, 6), "float32"), "id": noise((4, 6), "uint32")}
    Path("in.exr").write_bytes(exr(dict(planes)))
    assert cli("upsample in.exr --scale-factor 2 -o out.exr").status == 0
    written = planes_of("out.exr")
    for name, plane in planes.items():
        assert_same(written[name], plane.repeat(2, 0).repeat(2, 1))
    assert "blended" in cli("upsample in.exr --scale-factor 2 --mode bilinear -o b.exr").stderr
    with pytest.raises(FormatError, match="float64"):
        save("c.exr", noise((4, 6), "float64"))


def test_text_of_an_old_program_does_not_stop_the_pixels(stored):
    depth = np.arange(6, dtype=np.float32).reshape(2, 3)
    data = exr({"Y": depth}, owner="Jos?").replace(b"Jos?", "Jos\u00e9".encode("latin1"))
    assert np.array_equal(load(stored(data))[0], depth)
