"""Whatever our own parsers are given, they return a result or raise one of our errors.

Their work is capped by counting calls and traced memory, which a busy machine cannot upset.
"""

import contextlib
import io
import random
import sys
import tracemalloc
import zlib

import numpy as np
import pytest
from PIL import Image

from tensortool.cli import parameters
from tensortool.core.spec import ArraySpec
from tensortool.errors import TensorToolError
from tensortool.formats import png
from tensortool.formats.metadata import Exif
from tensortool.formats.npy import build_header, read_header
from tensortool.formats.registry import MAGIC
from tensortool.system.streams import Stream
from tests.formats.files import load, noise, pillow_bytes

ROUNDS = 150
MOST_CALLS, MOST_BYTES = 200_000, 16 << 20
HEADER_PIECES = [
    *"{}()[],:'\"#=%\\\n L-",
    *("'descr'", "'<f4'", "'|O'", "'V0'", "('a', 'u1', (9**9,))", "True", "None", "1e999"),
    *("9" * 30, "9" * 5000, "(" * 300, "-" * 3000, " axes=", " color=", " nodata=", " spacing="),
    *("%1b", "%ff", "nan", "é"),
]
OPTION_PIECES = [*"0123456789,,::==x-+. _eHT", "none", "inf", "nan", "9" * 5000, "٣", "²", "GiB"]


@contextlib.contextmanager
def contained(allowed=TensorToolError):
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    tracemalloc.start()
    sys.setprofile(count)
    try:
        with contextlib.suppress(allowed):
            yield
    finally:
        sys.setprofile(None)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert calls < MOST_CALLS
    assert peak < MOST_BYTES


def spliced(sequence, pieces, chance):
    for _ in range(chance.randint(1, 3)):
        start = chance.randrange(len(sequence) + 1)
        sequence = (
            sequence[:start] + chance.choice(pieces) + sequence[start + chance.randrange(4) :]
        )
    return sequence


def mangled(data, chance):
    return spliced(data, [b"", b"\0", b"\xff" * 4, b"\x7f\xff", chance.randbytes(2)], chance)


def exif_block():
    exif = Image.Exif()
    exif.update({0x112: 6, 0x11A: 72.0, 0x11B: 72.0, 0x8769: {0x9003: "today", 0xA002: 5}})
    return exif.tobytes()


def test_npy_headers_and_their_comments():
    chance, spec = random.Random(1), ArraySpec((2, 3), np.dtype("f4"), ("H", "W"), "CMYK")
    good = build_header(spec, annotated=True)[10:].decode().rstrip()
    read_header(Stream(io.BytesIO(build_header(spec))))  # imports are not counted
    for _ in range(ROUNDS):
        text = spliced(good, HEADER_PIECES, chance).encode() + b"\n"
        data = MAGIC + b"\3\0" + len(text).to_bytes(4, "little") + text
        with contained():
            found = read_header(Stream(io.BytesIO(data))).spec
            assert all(type(length) is int and length >= 0 for length in found.shape)
            assert found.names is None or len(found.names) == len(found.shape)


def test_png_chunks(stored):
    """Checksums are made right, so that the damage gets past them."""
    chance, later = random.Random(2), [Image.fromarray(noise((4, 5, 4), seed=1))]
    settings = {"exif": exif_block(), "dpi": (72, 72), "icc_profile": b"profile"}
    files = [
        pillow_bytes(noise((4, 5, 4)), "png", append_images=n, **settings) for n in ([], later)
    ]
    others = [
        (b"zTXt", b"a\0\0" + zlib.compress(b"b")),
        (b"iTXt", b"a\0\0\0\0\0b"),
        (b"PLTE", b"abc"),
    ]
    others += [(b"gAMA", b"\0\1\0\0"), (b"cICP", b"\x09\x10\0\1"), (b"tRNS", b"\0\1")]
    load(stored(files[1]))
    for _ in range(ROUNDS):
        chunks = [(kind, bytes(part)) for kind, part in png.split(chance.choice(files)).chunks]
        chunks.insert(chance.randrange(len(chunks)), chance.choice(others + chunks))
        kind, content = chunks[at := chance.randrange(len(chunks))]
        chunks[at] = kind, mangled(content, chance)
        data = png.join(chunks)
        path = stored(data[: chance.choice([None, chance.randrange(len(data))])])
        with contained():
            load(path, max_memory=1 << 20, keep_metadata=True, lenient=chance.random() < 0.5)


@pytest.mark.parametrize("format", ["jpeg", "gif"])
def test_jpeg_segments_and_gif_blocks(format, stored):
    chance = random.Random(3)
    good = pillow_bytes(noise((4, 5)) % 4, format, exif=exif_block(), comment="a", optimize=True)
    load(stored(good[:-1]))
    for _ in range(ROUNDS):
        path = stored(mangled(good, chance))
        with contained():
            load(path, max_memory=1 << 20, keep_metadata=True, lenient=chance.random() < 0.5)


def test_exif_is_never_an_error_and_loses_its_orientation():
    chance = random.Random(4)
    for _ in range(ROUNDS):
        block = mangled(exif_block(), chance)
        with contained(allowed=()):
            exif = Exif(block)
            fresh = exif.without_stale()
            assert len(exif.resolution) == 2
            assert len(fresh) <= len(block)
            assert Exif(fresh).orientation == 1


@pytest.mark.parametrize(
    ("parse", "good"),
    [
        (parameters.sizes, "none,224"),
        (parameters.factors, "0.5x0.5"),
        (parameters.split_sizes, "H=2,T=-1"),
        (parameters.slices, "T=1:9:2,0=2"),
        (parameters.memory, "1.5GiB"),
    ],
)
def test_values_of_options(parse, good):
    chance = random.Random(5)
    parse(good)
    for _ in range(ROUNDS):
        with contained(allowed=(ValueError, TensorToolError)):  # click words the former
            assert parse(spliced(good, OPTION_PIECES, chance)) is not None


@pytest.mark.parametrize(("option", "good"), [("--sizes", "2,-1"), ("--slice", "0=1:3,1=::-1")])
def test_sizes_and_slices_in_a_command(option, good, cli):
    chance = random.Random(6)
    np.save("in.npy", noise((4, 6)))
    for _ in range(ROUNDS // 3):
        value = f"{option}={spliced(good, OPTION_PIECES, chance)}"
        result = cli("unflatten in.npy --dim -1 --sizes 1,-1 -o out.npy", value)
        assert result.status in (0, 1, 2)
        assert "unexpected" not in result.stderr
