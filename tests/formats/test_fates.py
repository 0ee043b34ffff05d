"""Every item of a file is changed, carried, private, stale or named, as its own reader sees it."""

import pickle
import re
import struct
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import OpenEXR
import pytest
from PIL import Image, IptcImagePlugin, PngImagePlugin
from safetensors.numpy import save as safetensors_bytes

import tensortool as tt
from tensortool.core.coordinates import Placement
from tensortool.core.spec import ArraySpec, Channel
from tensortool.formats import exr as exr_format
from tensortool.formats import jpeg, nifti, png
from tensortool.formats.format import Holds, ReadOptions
from tensortool.formats.metadata import Along, Fate, Fates, note_losses
from tensortool.formats.npy import build_header
from tensortool.steps.shape import Slice, Transpose
from tests.formats.files import assert_same, gradient, load, noise, pillow_bytes
from tests.formats.pictures import DATA, exr
from tests.science.rasters import create

JPEG = pillow_bytes(gradient(), "jpeg")
TABLE = Fates("test", "item", carried=["a", "plane*"], private=["b"], stale=["c"], changed=["d"])
STACK = ArraySpec((2, 3, 4), np.dtype("u1"), ("C", "Z", "W"))


def with_segment(marker, content):
    return JPEG[:2] + bytes([0xFF, marker]) + (len(content) + 2).to_bytes(2) + content + JPEG[2:]


def resource(number, content):
    return struct.pack(">4sH2xI", b"8BIM", number, len(content)) + content + bytes(len(content) % 2)


def notes_of(spec, *tables):
    notes = []
    note_losses(spec, "X", Holds.NOTHING, notes.append, tables)
    return notes


def test_each_fate():
    found = dict.fromkeys("abcde", 1)
    spec = TABLE.account(STACK, found, ReadOptions())
    assert TABLE.carried(spec) == {"a": 1}
    assert notes_of(spec, TABLE) == [
        "left out of the output: the item 'e'; left out without --keep-metadata: the item 'b'"
    ]
    assert notes_of(spec) == ["left out of the output: the item 'e', the item 'a' and the item 'b'"]
    assert spec == TABLE.account(STACK, found | {"b": 2, "c": 2, "e": 2}, ReadOptions())
    kept = TABLE.account(STACK, found, ReadOptions(keep_metadata=True))
    assert TABLE.carried(kept) == {"a": 1, "b": 1}


def test_items_of_planes_follow_a_slice_and_are_named_after_a_resize():
    planes = Along((0, 1), ((1, 2, 3), (4, 5, 6)))
    spec = TABLE.account(STACK, {"planes": planes}, ReadOptions())
    spec = spec._replace(channels=(Channel(color="FF0000"), Channel(color="00FF00")))
    (part,) = Slice((1, range(2, -1, -2), range(4))).result((spec,))
    (part,) = Transpose((1, 0)).result((part,))
    assert TABLE.carried(part) == {"planes": Along((1,), (6, 4))}
    assert part.channels == spec.channels[1:]
    assert spec.moved({2: Placement(2)}) == spec
    moved = spec.moved({0: Placement(2)})
    assert (moved.fields, moved.channels) == ((), None)
    assert moved.left_out == ("the item 'planes'", "what it says of each channel")
    assert "the item 'planes'" in notes_of(spec._replace(shape=(2, 5, 4)), TABLE)[0]


def test_fields_cross_a_pipe(stored):
    spec = TABLE.account(STACK, {"a": "é #", "planes": Along((0,), (1.5, None))}, ReadOptions())
    channel = Channel("red", color="FF0000", window=(0, 9), items=(("k", "v"),))
    spec = spec._replace(channels=(channel, Channel()), is_labels=True)
    assert load(stored(build_header(spec, annotated=True) + bytes(24)))[1] == spec


def test_a_stream_of_the_first_releases_opens_whole(cli):
    header = (
        b"{'descr': '|u1', 'fortran_order': False, 'shape': (2, 2, 1), } # axes=W,H,C nodata=7 "
        b'coordinates=[[["x",2.0,-1.0,"mm"],["y",3.0,4.5,"mm"],null],[],null,null,'
        b'[["nifti",1],["intent_code",3],["intent_p1",12.0]]] '
        b'channels=[["red","DAPI",2.0,1.0,"K"]] '
        b'storage=["ome-tiff",5,true,null,[["H","y"]],[]]\n'
    )
    Path("a.npy").write_bytes(
        b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header + b"1234"
    )
    spec = load("a.npy")[1]
    assert (spec.nodata, spec.spacing, spec.origin) == (7, (2, 3, None), (0, 6, None))
    assert spec.channels == (Channel("red", "DAPI", 2, 1, "K"),)
    assert spec.storage[:5] == ("ome-tiff", 5, True, None, (("H", "y"),))
    assert cli("upsample a.npy --size 4,4 -o a.nii").status == 0
    assert nibabel.load("a.nii").header.get_intent()[:2] == ("t test", (12,))


def with_made_up_item(suffix):
    if suffix == "jpg":
        return with_segment(0xE5, b"madeup\0data")
    if suffix == "exr":
        return exr({"Y": noise((4, 4), "f4")}, madeup=2.0)
    if suffix == "safetensors":
        return safetensors_bytes({"x": noise((4, 4))}, {"format": "np", "madeup": "1"})
    data = (DATA / "turned.heic").read_bytes()
    data = data if suffix == "heic" else pillow_bytes(gradient(), suffix)
    if suffix == "png":
        return png.join([*png.split(data).chunks, (b"made", b"data")])
    if suffix == "gif":
        return data[:-1] + b"!\xff\x0bmadeup  1.0\0;"
    if suffix == "webp":
        return b"RIFF" + (len(data) + 4).to_bytes(4, "little") + data[8:] + b"made\4\0\0\0data"
    return data + b"\0\0\0\x0cmadedata"


@pytest.mark.parametrize(
    "suffix", ["jpg", "png", "gif", "webp", "avif", "heic", "exr", "safetensors"]
)
def test_a_made_up_item_is_named_and_never_lost_in_place(cli, suffix):
    path, data = Path(f"a.{suffix}"), with_made_up_item(suffix)
    path.write_bytes(data)
    result = cli(f"upsample {path} --size 2,2 -o b.npy")
    assert (result.status, result.stderr.count("'made")) == (0, 1)
    assert cli(f"upsample {path} --size 2,2 --overwrite -o {path}").status != 0
    assert path.read_bytes() == data


def test_a_folder_names_all_that_is_left_out_in_one_note(cli):
    Path("in").mkdir()
    for number, data in enumerate([JPEG + b"video", *map(with_made_up_item, ["jpg", "png"])]):
        Path(f"in/{number}.jpg").write_bytes(data)
    (line,) = re.findall("left out.*", cli("upsample in --size 4,4 -o out/").stderr)
    assert all(part in line for part in ("after its end", "'madeup'", "'made'"))
    (note,) = notes_of(STACK.leaving_out("a part"))
    assert pickle.loads(pickle.dumps(note)).omissions == note.omissions  # as from a worker


@pytest.mark.parametrize("padding", [b"", b"\xff"])
def test_a_second_jpeg_after_a_large_one_is_named(stored, padding):
    data = pillow_bytes(noise((300, 300, 3)), "jpeg")[:-2] + padding + jpeg.END
    assert load(stored(data))[1].left_out == ()
    assert load(stored(data + JPEG))[1].left_out == ("the bytes after its end",)


def test_a_motion_photo_s_video_is_named(cli):
    xmp = b'<x GCamera:MotionPhoto="1"><i Item:Length="12"/></x>'
    Path("a.jpg").write_bytes(pillow_bytes(gradient(), "jpeg", xmp=xmp) + b"\0\0\0\x0cftypmp42")
    for options in ("", "--draft"):
        said = cli(f"upsample a.jpg --size 3,4 --keep-metadata {options} -o - --format jpeg").stderr
        assert said.endswith("left out of the output: the video of a motion photo\n")


def test_iptc_is_private_and_survives_in_place(cli):
    records = resource(1028, b"\x1c\x02\x50\0\x03Ann") + resource(1036, b"thumbnail")
    Path("a.jpg").write_bytes(with_segment(0xED, b"Photoshop 3.0\0" + records))
    assert "--keep-metadata: IPTC" in cli("upsample a.jpg --size 4,4 -o b.jpg").stderr
    assert b"Ann" not in Path("b.jpg").read_bytes()
    assert cli("resize a.jpg --size 4,4 --overwrite -o a.jpg")[::2] == (0, "")
    with Image.open("a.jpg") as image:
        assert IptcImagePlugin.getiptcinfo(image) == {(2, 80): b"Ann"}
        assert list(image.info["photoshop"]) == [1028]
    Path("c.jpg").write_bytes(with_segment(0xED, b"Photoshop 3.0\0" + resource(2000, b"path")))
    assert "resource '2000'" in cli("upsample c.jpg --size 4,4 -o d.jpg").stderr


def test_sizes_in_carried_metadata_are_true(cli):
    xmp = (
        '<d GPano:CroppedAreaImageWidthPixels="{}" GPano:CroppedAreaImageHeightPixels="{}">'
        "<GPano:FullPanoWidthPixels>{}</GPano:FullPanoWidthPixels>"
        '<mwg-rs:AppliedToDimensions stDim:w="{}" stDim:h="{}"/><p stDim:w="210"/></d>'
    )
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", xmp.format(32, 24, 100, 32, 24))
    text.add_text("exif:PixelXDimension", "32")
    Path("a.png").write_bytes(pillow_bytes(gradient(), "png", pnginfo=text))
    assert cli("resize a.png --size 12,16 --keep-metadata -o b.png")[::2] == (0, "")
    with Image.open("b.png") as image:
        assert image.text == {"XML:com.adobe.xmp": xmp.format(16, 12, 50, 16, 12)}
    assert "panorama" in cli("upsample a.png --size 24,16 --keep-metadata -o c.png").stderr
    assert b"GPano" not in Path("c.png").read_bytes()


@pytest.mark.parametrize("suffix", ["png", "bmp", "pnm"])
def test_one_bit_stays_one_bit_where_values_are_only_copied(cli, suffix):
    bits = noise((6, 11)) > 127
    Path(f"a.{suffix}").write_bytes(pillow_bytes(bits, suffix.replace("pnm", "ppm")))
    assert cli(f"upsample a.{suffix} --scale-factor 2 --mode nearest -o b.{suffix}").status == 0
    assert cli(f"upsample a.{suffix} --scale-factor 2 --mode bilinear -o c.{suffix}").status == 0
    with Image.open(f"b.{suffix}") as copied, Image.open(f"c.{suffix}") as blended:
        assert_same(np.asarray(copied), bits.repeat(2, 0).repeat(2, 1))
        assert blended.mode == "L"


def test_only_a_picture_of_two_values_is_written_as_one_bit(cli):
    Path("a.png").write_bytes(pillow_bytes(noise((16, 16)) > 127, "png"))
    edited = tt.load("a.png")
    np.asarray(edited)[0, 0] = 7
    tt.save("edited.tif", edited)
    tt.save("blended.tif", tt.resize(tt.load("a.png"), (9, 9), labels=False))
    cli("resize a.png --size 9,9 --no-labels -o resized.tif")
    cli("upsample a.png --size 9,9 --mode bilinear -o linear.tif")
    cli("upsample a.png --size 9,9 --normalize 0,999 -o drawn.tif")
    cli("prepare a.png --labels --pad 20 --fill 9 --dtype uint8 -o padded.tif")
    for name in ("edited", "blended", "resized", "linear", "drawn", "padded"):
        assert set(np.unique(load(f"{name}.tif")[0])) - {0, 255}, name


def test_two_colours_take_one_bit_and_can_be_expanded(cli):
    image = Image.fromarray(noise((4, 4)) // 128).convert("P")
    image.putpalette([9, 80, 200, 70, 0, 30])
    image.save("a.png")
    assert cli("upsample a.png --size 4,4 -o b.png").status == 0
    assert Path("b.png").read_bytes()[:29] == Path("a.png").read_bytes()[:29]
    assert cli("upsample b.png --size 4,4 --palette expand -o b.tif").status == 0
    assert_same(load("b.tif")[0], np.asarray(image.convert("RGB")))


def test_an_exr_keeps_its_technical_attributes(cli):
    plane = noise((40, 8), "f4")
    given = {"envmap": OpenEXR.ENVMAP_LATLONG, "expTime": 0.5, "wrapmodes": "clamp"}
    Path("a.exr").write_bytes(exr({"Y": plane}, latitude=48.5, **given))
    assert "'latitude'" in cli("upsample a.exr --size 40,8 -o b.exr").stderr
    file = OpenEXR.File("b.exr")
    assert {name: file.header()[name] for name in given} == given
    assert "latitude" not in file.header()
    assert_same(file.channels()["Y"].pixels, plane)


def test_straight_alpha_is_applied_for_exr(cli):
    pixels = noise((4, 4, 4))
    Path("a.png").write_bytes(pillow_bytes(pixels, "png"))
    Path("a.tif").write_bytes(pillow_bytes(pixels, "tiff"))
    np.save("a.npy", pixels)
    straight = pixels / 255
    applied = np.dstack([straight[..., :3] * straight[..., 3:], straight[..., 3]])
    for input, expected in (
        ("a.png", applied),
        ("a.tif", applied),
        ("a.png --slice C=::-1", straight[..., ::-1]),
        ("a.npy --layout HWC", straight),
    ):
        job = f"upsample {input} --size 4,4 --normalize 0,255 --dtype float32 --overwrite -o b.exr"
        assert cli(job).status == 0
        np.testing.assert_allclose(OpenEXR.File("b.exr").channels()["RGBA"].pixels, expected, 1e-6)


def test_an_array_keeps_its_name(cli):
    np.savez("a.npz", depth=noise((4, 4)))
    assert cli("upsample a.npz --size 2,2 -o b.npz")[::2] == (0, "")
    with zipfile.ZipFile("b.npz") as archive:
        assert archive.namelist() == ["depth.npy"]
    assert "the array's name" in cli("upsample a.npz --size 2,2 -o b.npy").stderr


@pytest.fixture
def series(cli):
    image = nibabel.Nifti1Image(noise((6, 6, 8, 3), "i2"), np.eye(4))
    header = image.header
    header.set_dim_info(0, 1, 2)
    header.set_intent("t test", (12,), name="contrast")
    header.set_slice_times(np.arange(8) / 4)
    header.set_zooms((1, 1, 1, 2.5))
    header["descrip"], header["cal_max"] = b"a name", 90
    nibabel.save(image, "a.nii")

    def run(options):
        result = cli(f"upsample a.nii {options} --overwrite -o b.nii")
        assert result.status == 0
        return nibabel.load("b.nii").header, result.stderr

    return run


def test_a_scan_keeps_each_field_that_is_still_true(series):
    before, (after, said) = nibabel.load("a.nii").header, series("--axes W,H --size 6,6")
    assert [name for name in before if before[name].tobytes() != after[name].tobytes()] == [
        "descrip"
    ]
    assert said.endswith("left out without --keep-metadata: its description\n")
    assert series("--axes W,H --size 9,9 --keep-metadata")[0]["descrip"] == b"a name"
    assert series("--axes W,H --size 9,9 --slice T=1")[0]["pixdim"][4] == 2.5
    drawn, _ = series("--axes W,H --size 9,9 --normalize minmax")
    assert (drawn["intent_code"], drawn["cal_max"]) == (0, 0)


@pytest.mark.parametrize(
    ("options", "times"),
    [
        ("--axes W,H --size 3,3", np.arange(8) / 4),
        ("--axes W,H --size 3,3 --slice D=:3", np.arange(3) / 4),
        ("--axes W,H --size 3,3 --slice D=::-1", np.arange(8)[::-1] / 4),
        ("--axes W,H --size 3,3 --slice D=2:", None),
        ("--size 3,3,4", None),
    ],
)
def test_slice_timing_follows_the_slices_or_is_cleared(series, options, times):
    header, said = series(options)
    assert header.get_dim_info() == (0, 1, 2)
    assert ("slice timing" in said) == (times is None)
    if times is None:
        assert not any(header[name] for name in ("slice_code", "slice_end", "slice_duration"))
    else:
        assert header.get_slice_times() == tuple(times)


def test_dim_info_follows_its_axes(series):
    assert series("--axes W,H --size 3,3 --output-layout DHWT")[0].get_dim_info() == (2, 1, 0)


def test_a_scan_with_no_orientation_gets_none_and_labels_stay_labels(cli):
    image = nibabel.Nifti1Image(noise((12, 10, 8)), None)
    image.header.set_intent("label")
    nibabel.save(image, "a.nii")
    assert load("a.nii")[1].is_labels
    assert cli("upsample a.nii --spacing 1.7 --mode nearest -o b.nii").status == 0
    header = nibabel.load("b.nii").header
    assert (header["sform_code"], header["qform_code"], header["intent_code"]) == (0, 0, 1002)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Header, nibabel.Nifti2Header])
def test_nifti_s_table_lists_the_whole_header(kind):
    assert [name for name in kind() if nifti.FATES.fate(name) is Fate.UNKNOWN] == []


def test_the_manual_agrees_with_the_tables():
    page = Path(__file__).parents[2].joinpath("docs", "formats.md").read_text("utf8")
    for name, table in (("JPEG", jpeg), ("PNG", png), ("OpenEXR", exr_format), ("NIfTI", nifti)):
        cells = re.search(rf"(?m)^\| {name}'s [a-z ]+\|(.*)\|$", page)[1].split("|")
        for cell, fate in zip(cells, (Fate.CARRIED, Fate.PRIVATE, Fate.STALE), strict=True):
            assert {table.FATES.fate(item) for item in re.findall("`(.*?)`", cell)} <= {fate}


@pytest.mark.parametrize("suffix", ["jp2", "j2k"])
def test_a_jpeg_2000_comment_is_named_unless_it_is_the_encoders(suffix, tmp_path):
    path = tmp_path / f"a.{suffix}"
    for comment, left_out in ((None, ()), ("a name", ("its comments",))):
        Image.fromarray(gradient()).save(path, comment=comment)
        assert load(path)[1].left_out == left_out


def test_bands_that_a_layout_does_away_with_are_named(cli):
    with create("a.tif", noise((2, 6, 6))) as file:
        file.scales = (2, 3)
    assert "each channel" in cli("upsample a.tif --layout HWD --axes H,W --size 3 -o b.tif").stderr
