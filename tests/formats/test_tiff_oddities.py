import io
import re
import struct

import imagecodecs
import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image

from tensortool.core.spec import Channel, Storage
from tensortool.errors import FormatError
from tests.formats.files import assert_same, load, named, noise, piped, save
from tests.science.rasters import create


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.tif"


def overwrite(path, **tags):
    with tifffile.TiffFile(path, mode="r+") as file:
        for name, value in tags.items():
            file.pages[0].tags[name].overwrite(value)


@pytest.mark.parametrize("count", [1, 150])
def test_a_loop_of_pages_is_refused(count, path):
    tifffile.imwrite(path, noise((count, 5, 6)), metadata=None)
    with tifffile.TiffFile(path) as file:
        link = file.pages.next_page_offset
    data = path.read_bytes()
    path.write_bytes(data[:link] + data[4:8] + data[link + 4 :])
    with pytest.raises(FormatError, match="loop"):
        load(path)


@pytest.mark.parametrize(
    ("kind", "tags"),
    [
        *[("group4", {}), ("group4", {266: 2}), ("tiff_ccitt", {})],
        *[("group3", {292: options}) for options in (0, 1, 5)],
    ],
)
def test_fax_data_is_whole_or_refused(kind, tags, path):
    for seed in range(8):
        bits = noise((20, 35), seed=seed) > 180
        Image.fromarray(bits).save(path, compression=kind, tiffinfo=tags)
        assert_same(load(path)[0], bits * np.uint8(255))
        with tifffile.TiffFile(path) as file:
            (size,) = file.pages[0].databytecounts
        overwrite(path, ImageLength=22, RowsPerStrip=22)
        with pytest.raises(FormatError):
            load(path)
        overwrite(path, ImageLength=20, StripByteCounts=size // 2)
        with pytest.raises(FormatError):
            load(path)


def test_fax_runs_of_length_0(path):
    # The first row has an empty pair of runs, and then 10 white and 4 black. The second passes the
    # empty pair, and has 3 white and 2 black.
    codes = "001 00110101 0000110111 001 00111 011 1  0001 001 1000 11 0001 1".replace(" ", "")
    codes += "000000000001" * 2
    data = int(codes.ljust(80, "0"), 2).to_bytes(10)
    Image.new("1", (32, 2)).save(path, compression="group4")
    replace_strip(path, data)
    assert np.argwhere(load(path)[0]).tolist() == [
        *([0, x] for x in range(10, 14)),
        *([1, x] for x in range(3, 5)),
    ]
    overwrite(path, ImageLength=4, RowsPerStrip=4)
    assert load(path, lenient=True)[0][0, 10:14].all()


def strip_of(path):
    with tifffile.TiffFile(path) as file:
        return path.read_bytes()[file.pages[0].dataoffsets[0] :][: file.pages[0].databytecounts[0]]


def replace_strip(path, data):
    end = path.stat().st_size
    path.write_bytes(path.read_bytes() + data)
    overwrite(path, StripOffsets=end, StripByteCounts=len(data))


def test_a_fax_without_end_of_line_codes(path):
    bits = noise((20, 35)) > 180
    Image.fromarray(bits).save(path, compression="group3")
    codes = re.sub("0{11}1", "", "".join(f"{byte:08b}" for byte in strip_of(path)))
    codes += "0" * (-len(codes) % 8)
    replace_strip(path, int(codes, 2).to_bytes(len(codes) // 8))
    assert_same(load(path)[0], bits * np.uint8(255))


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize(
    ("kind", "options"), [("group3", 0), ("group3", 1), ("group4", 0), ("tiff_ccitt", 0)]
)
def test_a_fax_cut_in_its_last_row(kind, options, rows, path):
    bits = noise((rows, 200)) > 180
    Image.fromarray(bits).save(path, compression=kind, tiffinfo={292: options})
    assert_same(load(path)[0], bits * np.uint8(255))
    size = len(strip_of(path))
    for cut in range(8, 28):
        overwrite(path, StripByteCounts=size - cut)
        with pytest.raises(FormatError):
            load(path)


def test_a_short_jpeg_strip_with_an_end_marker(path):
    tifffile.imwrite(path, noise((32, 32)), compression="jpeg")
    whole = load(path)[0]
    replace_strip(path, strip_of(path)[:-300] + b"\xff\xd9")
    with pytest.raises(FormatError, match="--lenient"):
        load(path)
    assert_same(load(path, lenient=True)[0][:8], whole[:8])


def test_jpeg_planes_without_a_jfif_segment(path):
    planes = [imagecodecs.jpeg8_encode(plane) for plane in noise((3, 16, 24))]
    strips = (plane[:2] + plane[20:] for plane in planes)
    layout = {"photometric": "rgb", "planarconfig": "separate", "metadata": None}
    tifffile.imwrite(path, strips, shape=(3, 16, 24), dtype="u1", compression="jpeg", **layout)
    assert_same(load(path)[0], np.dstack([imagecodecs.jpeg8_decode(plane) for plane in planes]))


def test_aperio_ycbcr(path):
    colors = np.full((32, 32, 3), (200, 40, 90), "u1")
    stored = np.asarray(Image.fromarray(colors).convert("YCbCr"))
    settings = {"codecformat": "j2k", "mct": False}
    tifffile.imwrite(path, stored, compression=33003, compressionargs=settings, tile=(16, 32))
    np.testing.assert_allclose(load(path)[0], colors, atol=2)


def test_only_ome_xml_that_is_cut_is_damaged(path):
    ome = tifffile.OmeXml()
    ome.addimage("uint8", (5, 6), (1, 1, 1, 5, 6, 1), axes="YX", PhysicalSizeX=2, PhysicalSizeY=2)
    text = ome.tostring(declaration=True)
    tifffile.imwrite(path, noise((5, 6)), description=text + "\n<!-- a -->", metadata=None)
    assert load(path)[1].rulers[-1].spacing == 2
    tifffile.imwrite(path, noise((5, 6)), description="<OME is a format", metadata=None)
    assert_same(load(path)[0], noise((5, 6)))
    tifffile.imwrite(path, noise((5, 6)), description=text[:-20], metadata=None)
    with pytest.raises(FormatError, match="OME-XML"):
        load(path)


def test_a_padded_strip_with_the_lowest_bit_first(path):
    Image.fromarray(noise((16, 20))).save(path, compression="packbits", tiffinfo={266: 2})
    overwrite(path, ImageLength=5)
    assert_same(load(path)[0], noise((16, 20))[:5])


def test_samples_deeper_than_declared(path):
    tifffile.imwrite(path, noise((8, 8)), compression="jpeg")
    overwrite(path, BitsPerSample=1)
    with pytest.raises(FormatError, match="more bits"):
        load(path)


@pytest.mark.parametrize("settings", ["", "--compression 6"])
def test_a_hopeless_output_is_refused(settings, cli):
    np.save("a.npy", noise((4, 4)))
    done = cli(f"upsample a.npy --size 90000000,90000000 {settings} -o b.tif")
    assert "free" in done.stderr


def test_compression_keeps_the_predictor(path):
    storage = Storage(compression=5, has_predictor=True)
    save(path, noise((5, 6)), named("HW", storage=storage), compression=9)
    assert load(path)[1].storage == Storage(compression=8, has_predictor=True)


def test_dicom_that_begins_as_a_tiff(path):
    path.write_bytes(b"II*\0\0\0\1\0".ljust(128, b"\0") + b"DICM" + bytes(200))
    with pytest.raises(FormatError, match="DICOM"):
        load(path)


@pytest.mark.parametrize("kind", ["jpeg", "jpegxr"])
def test_a_cut_strip_is_not_made_up(kind, path):
    tifffile.imwrite(path, noise((32, 32, 3)), compression=kind)
    load(path)
    with tifffile.TiffFile(path) as file:
        (size,) = file.pages[0].databytecounts
    overwrite(path, StripByteCounts=size * 3 // 4)
    with pytest.raises(FormatError):
        load(path)


@pytest.mark.parametrize("kind", ["zlib", "zstd", "packbits", "lzw"])
@pytest.mark.parametrize("height", [5, 20])
def test_a_padded_last_strip(kind, height, path):
    tifffile.imwrite(path, noise((32, 20)), compression=kind, rowsperstrip=16, metadata=None)
    overwrite(path, ImageLength=height)
    assert_same(load(path)[0], noise((32, 20))[:height])


@pytest.mark.parametrize(("code", "matters"), [(42113, True), (34737, True), (65000, False)])
def test_a_tag_past_the_end(code, matters, path):
    tifffile.imwrite(path, noise((5, 6)), extratags=[(code, "s", 0, "100.000")])
    with tifffile.TiffFile(path) as file:
        at = file.pages[0].tags[code].offset + 8
    data = path.read_bytes()
    path.write_bytes(data[:at] + struct.pack("<I", len(data) - 2) + data[at + 4 :])
    assert_same(load(path, lenient=matters)[0], noise((5, 6)))
    if matters:
        with pytest.raises(FormatError, match="--lenient"):
            load(path)


def test_a_slide_has_levels_and_a_pixel_size(path):
    slide = noise((64, 96, 3))
    with tifffile.TiffWriter(path) as file:
        for step, tile, words in (1, 16, "|MPP = 0.25"), (2, 0, ""), (4, 16, ""), (3, 0, "label"):
            text, tiles = f"Aperio Image\n{words}", (tile, tile) if tile else None
            file.write(slide[::step, ::step], tile=tiles, description=text, metadata=None)
    pixels, spec = load(path, key="1")
    assert_same(pixels, slide[::4, ::4])
    assert (spec.rulers[0].spacing, spec.rulers[0].unit) == (1, "µm")
    assert "its other pages" in load(path, in_place=True)[1].left_out
    with pytest.raises(FormatError, match="no level 2"):
        load(path, key="2")


@pytest.mark.parametrize("flavor", ["imagej", "ome-tiff", None])
@pytest.mark.parametrize("shape", [(2, 3, 1), (2, 1, 1), (2, 1, 3)])
def test_narrow_stacks_and_control_codes(flavor, shape, path):
    channels = (Channel(name="a\x01\ud800"), Channel(name="<b>"))
    save(path, noise(shape), named("CHW", channels=channels, storage=Storage(flavor)))
    pixels, spec = load(path, in_place=True, keep_metadata=True)
    assert_same(pixels if flavor else np.moveaxis(pixels, -1, 0), noise(shape))
    names = [None, None] if flavor == "imagej" else ["a\ufffd\ufffd", "<b>"]
    assert [channel.name for channel in spec.channels] == names
    assert not spec.left_out


def test_two_files_in_one_pipe():
    file = io.BytesIO()
    tifffile.imwrite(file, noise((5, 7)))
    with piped(file.getvalue() * 2) as pipe, pytest.raises(FormatError, match="several"):
        load(pipe)


@pytest.mark.parametrize(
    "settings",
    [
        {"extratags": [(65000, "s", 0, "private")]},
        {"metadata": {"patient": 7}},
        {"imagej": True, "metadata": {"ROI": b"Iout"}},
        {"ome": True, "metadata": {"CommentAnnotation": "notes"}},
    ],
)
def test_what_replacing_would_lose_is_listed(settings, path):
    tifffile.imwrite(path, noise((5, 6)), **settings)
    assert load(path, in_place=True, keep_metadata=True)[1].left_out


@pytest.mark.parametrize("dtype", ["complex_int16", "complex64"])
def test_complex_rasters(dtype, path):
    rasterio = pytest.importorskip("rasterio")
    values = (noise((6, 8), "i2") + 1j * noise((6, 8), "i2", 1)).astype("c8")
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 5e5, 0, -30, 4e6)}
    with rasterio.open(path, "w", "GTiff", 8, 6, 1, dtype=dtype, **place) as file:
        file.write(values, 1)
        file.build_overviews([2])
    pixels, spec = load(path, in_place=True)
    assert not spec.left_out
    save(path, pixels, spec)
    with rasterio.open(path) as file:
        assert_same(file.read(1), values)


def test_tags_are_carried_private_or_named(cli):
    tags = [(65000, "s", 0, "made up"), (318, "2I", 2, (1, 3, 1, 3)), (316, "s", 0, "Someone")]
    tifffile.imwrite("a.tif", noise((5, 6)), extratags=tags)
    for options, host in (("", None), ("--keep-metadata", "Someone")):
        note = cli(f"upsample a.tif --size 4 {options} -o b.tif").stderr
        assert ("'65000'" in note, "HostComputer" in note) == (True, host is None)
        with tifffile.TiffFile("b.tif") as file:
            assert list(map(file.pages[0].tags.valueof, (318, 316))) == [(1, 3, 1, 3), host]


@pytest.mark.parametrize("options", ["", "--compression 1", "--max-memory 256K"])
@pytest.mark.parametrize(("bands", "bits"), [(1, 1), (1, 12), (3, 10)])
def test_packed_samples_stay_packed(cli, bands, bits, options):
    values = np.random.default_rng(0).integers(1 << bits, size=(bands, 301, 299))
    create("a.tif", values.astype("u1" if bits == 1 else "u2"), nbits=bits).close()
    assert cli(f"upsample a.tif --scale-factor 1 {options} -o b.tif").stderr == ""
    with rasterio.open("b.tif") as file:
        assert file.tags(1, ns="IMAGE_STRUCTURE")["NBITS"] == str(bits)
        np.testing.assert_array_equal(file.read(), values)


def test_a_fax_stays_one_bit_unless_it_is_blended(cli):
    bits = noise((20, 35)) > 180
    Image.fromarray(bits).save("a.tif", compression="group4")
    cli("upsample a.tif --scale-factor 1 -o b.tif")
    cli("upsample a.tif --scale-factor 0.5 --mode area -o c.tif")
    with Image.open("b.tif") as copied, Image.open("c.tif") as blended:
        assert (copied.mode, blended.mode) == ("1", "L")
        np.testing.assert_array_equal(copied, bits)
    cli("upsample a.tif --scale-factor 1 --dtype uint8 -o d.tif")
    assert_same(tifffile.imread("d.tif"), bits * np.uint8(255))


def test_a_scanned_map_does_not_become_its_negative(cli):
    create("a.tif", np.eye(12, 16, dtype="u1")[None], nbits=1, photometric="miniswhite").close()
    cli("upsample a.tif --scale-factor 1 -o b.tif")
    with Image.open("a.tif") as before, Image.open("b.tif") as after:
        np.testing.assert_array_equal(after, before)


def as_cog(path):
    grid = {"crs": "EPSG:32633", "transform": rasterio.Affine(30, 0, 0, 0, -30, 0)}
    size = {"height": 300, "width": 300, "count": 1, "dtype": "uint8", "blocksize": 128}
    with rasterio.open(path, "w", "COG", **size, **grid) as file:
        file.write(noise((1, 300, 300)))


def as_stack(**settings):
    return lambda path: tifffile.imwrite(path, noise((5, 33, 35)), **settings)


def by_libtiff(path):
    first, *others = map(Image.fromarray, noise((3, 9, 7)))
    first.save(path, append_images=others, compression="tiff_lzw", dpi=(300, 300))


@pytest.mark.parametrize(
    "write",
    [
        *(as_cog, by_libtiff, as_stack(), as_stack(rowsperstrip=4, iccprofile=b"odd" * 111)),
        *(as_stack(imagej=True, truncate=True), as_stack(truncate=True), as_stack(ome=True)),
        *(as_stack(bigtiff=True, compression="zlib"), as_stack(imagej=True)),
    ],
)
def test_bytes_after_the_end_are_named_and_padding_is_not(write, path):
    write(path)
    data = path.read_bytes()
    for trailer, is_lost in (
        (b"", False),
        (bytes(99), False),
        (b"!", True),
        (bytes(9) + b"!", True),
    ):
        path.write_bytes(data + trailer)
        assert ("the bytes after its end" in load(path)[1].left_out) == is_lost


def test_bytes_after_the_end_are_never_lost_in_place(cli, path):
    tifffile.imwrite(path, noise((8, 8)))
    path.write_bytes(data := path.read_bytes() + b"a signature")
    result = cli("resize a.tif --size 4,4 --overwrite -o a.tif")
    assert (result.status != 0, "after its end" in result.stderr) == (True, True)
    assert path.read_bytes() == data


def test_exif_behind_the_pixels_is_no_trailer(path):
    tifffile.imwrite(path, noise((8, 8)), extratags=[(34664, "I", 1, 0)])
    data = path.read_bytes()
    entry, pointer = (
        struct.pack("<HHII", *each) for each in [(34664, 4, 1, 0), (34665, 4, 1, len(data))]
    )
    exif = struct.pack("<HHHI4sI", 1, 36864, 7, 4, b"0221", 0)
    path.write_bytes(data.replace(entry, pointer) + exif)
    assert load(path)[1].left_out == ("a TIFF's EXIF",)
