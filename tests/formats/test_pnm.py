import cv2
import numpy as np
import pytest

from tensortool.errors import FormatError, TooLargeError
from tests.formats.files import assert_same, load, noise


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"P1 # bits\n3 1\n10 1", [[0, 255, 0]]),
        (b"P1 3 1 1 01", [[0, 255, 0]]),
        (b"P2\n# made by hand\n3 1\n15\n0 1 # one\n15\n", [[0, 17, 255]]),
        (b"P2\r# old line ends\r3 1\r255\r1 2 3\r", [[1, 2, 3]]),
        (b"P3 1 1 1023 1 2 1023", [[[1, 2, 1023]]]),
        (b"P2 3 1 300 0 100 300", [[0, 170, 511]]),
        (b"P4 3 2\n\xa0\x40", [[0, 255, 0], [255, 0, 255]]),
        (b"P5\r\n2 1\r\n255\r\n\n\7", [[10, 7]]),
        (b"P5\n# caf\xe9\n\n  #" + b"long " * 999 + b"\n2\n# \xe9\n1\n255\n #", [[32, 35]]),
        (b"P5 1 1 255\n\1P5 1 1 255\n\2\n", [[[1]], [[2]]]),
        (b"P6 1 1 65535 \1\2\3\4\5\6", [[[258, 772, 1286]]]),
        (b"Pf 1 2 1.0\n" + np.array([1.5, -2], ">f4").tobytes(), [[-2], [1.5]]),
    ],
    ids=lambda value: value[:2].decode() if isinstance(value, bytes) else "",
)
def test_known_values(data, expected, stored):
    assert load(stored(data))[0].tolist() == expected


@pytest.mark.parametrize("line_end", [b"\n", b" \n", b"\r\n"])
@pytest.mark.parametrize("first", [b"\n\0\x80?", b" \r\x80?", b"\0\0\x80?"])
def test_where_a_pfm_s_values_start(line_end, first, stored):
    samples = first + bytes(4)
    pixels = load(stored(b"Pf\n2 1\n-1.000000" + line_end + samples))[0]
    assert_same(pixels, np.frombuffer(samples, "<f4").reshape(1, 2))


@pytest.mark.parametrize("binary", [0, 1])
@pytest.mark.parametrize(
    ("suffix", "pixels"),
    [
        (".pbm", noise((5, 11)) // 128 * 255),
        (".pgm", noise((5, 11), "uint16")),
        (".ppm", noise((5, 11, 3))),
        (".pfm", noise((5, 11, 3), "float32")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_from_opencv(suffix, pixels, binary, stored):
    bgr = pixels[..., ::-1] if pixels.ndim == 3 else pixels
    _, data = cv2.imencode(suffix, bgr, [cv2.IMWRITE_PXM_BINARY, binary] * (suffix != ".pfm"))
    assert_same(load(stored(data.tobytes()))[0], pixels)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"P2 2 1 9 1 10", "outside its own range"),
        (b"P2 2 1 255 1 300", "300"),
        (b"P2 2 1 9 1", "do not fill"),
        (b"P2 2 1 9 1 2 3", "do not fill"),
        (b"P2 2 1 9 1 -2", "'-' among its values"),
        (b"P1 2 1 0 2", "'2' among its values"),
        (b"P5 1 1 65536\n\0\0\0\1", "out of range"),
        (b"P5 2 1 255\n\1", "truncated"),
        (b"P5 1 1 255\n\1\2\3", "does not account for"),
        (b"P5 1 1 255\n\1P5 2 1 255\n\1\2", "--frame"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_name_their_cause(data, cause, stored):
    with pytest.raises(FormatError, match=cause):
        load(stored(data))


def test_the_limit_comes_before_the_values(stored):
    with pytest.raises(TooLargeError, match="--max-memory"):
        load(stored(b"P3 100000 100000 255 1 2 3"))
