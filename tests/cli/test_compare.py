import json
import math

import numpy as np
import pytest
from PIL import Image

from tests.cli.arrays import BLOCK_LENGTH, to_bytes

NAN, INF = np.nan, np.inf


@pytest.fixture
def compare(cli):
    def run(a, b, *options):
        np.save("b.npy", b)
        result = cli("compare", "-", "b.npy", "--json", *options, stdin=to_bytes(a))
        assert result.stderr == ""
        found = json.loads(result.stdout, parse_constant=pytest.fail)
        assert result.status == (0 if found["same"] else 1)
        assert cli("compare", "-", "b.npy", *options, stdin=to_bytes(a)).status == result.status
        return found

    return run


@pytest.mark.parametrize(
    ("a", "b", "differing", "nan_mismatches", "max_error"),
    [
        (np.uint8([0, 5]), np.uint8([255, 5]), 1, 0, 255),
        (np.int8([-128]), np.int8([127]), 1, 0, 255),
        (np.uint8([1, 2]), np.float32([1, 2]), 0, 0, 0),
        (np.int64([2**63 - 1]), np.int64([2**63 - 2]), 1, 0, 1),
        (np.int64([2**63 - 1]), np.int64([-(2**63)]), 1, 0, 2**64 - 1),
        (np.int64([2**63 - 1]), np.uint64([2**63]), 1, 0, 1),
        (np.int64([2**53 + 1, -1]), np.float64([2**53, -1 + 2**-50]), 2, 0, 1),
        (np.array([True, False]), np.array([True, True]), 1, 0, 1),
        (np.complex64([3 + 4j, 1j]), np.complex128([0, 1j]), 1, 0, 5),
        ([NAN, INF, -INF, 0.0], [NAN, INF, -INF, -0.0], 0, 0, 0),
        ([NAN, 1, 2], [0, NAN, 2.5], 3, 2, 0.5),
        ([INF, INF], [-INF, 1], 2, 0, "inf"),
        ([NAN], [NAN], 0, 0, None),
        (np.float16([60000]), np.float16([-60000]), 1, 0, 120000),
        (np.zeros((0, 2)), np.zeros((0, 2)), 0, 0, None),
        (np.float32(1), np.float32(3), 1, 0, 2),
        (np.array(["a", "bc"]), np.array(["a", "bcd"]), 1, 0, None),
        (np.array(["NaT", "2020"], "M8[Y]"), np.array(["NaT", "2020"], "M8[Y]"), 0, 0, None),
    ],
)
def test_awkward_values(compare, a, b, differing, nan_mismatches, max_error):
    found = compare(a, b)
    assert found["same"] == (differing == 0)
    assert (found["differing"], found["nan_mismatches"]) == (differing, nan_mismatches)
    assert found["max_error"] == max_error


@pytest.mark.parametrize("orders", ["CC", "FF", "CF", "FC"])
def test_figures_over_many_blocks(compare, orders):
    a, b = np.random.default_rng(1).random((2, 3, BLOCK_LENGTH + 7))
    found = compare(np.asarray(a, order=orders[0]), np.asarray(b, order=orders[1]), "--atol", 0.5)
    error = np.abs(a - b)
    assert found["differing"] == np.count_nonzero(error > 0.5)
    assert found["max_error"] == error.max() == error[tuple(found["worst_index"])]
    assert found["mean_error"] == pytest.approx(error.mean())
    assert found["psnr"] == pytest.approx(10 * math.log10(np.ptp(b) ** 2 / np.mean(error**2)))


def test_huge_errors_do_not_overflow(compare):
    found = compare([0.0, 1e308, 1e308], [1e308, 0, 0])
    assert (found["mean_error"], found["psnr"]) == pytest.approx((1e308, 0), abs=1e-9)


@pytest.mark.parametrize(
    ("a", "b", "options", "same"),
    [
        ([1.5], [1.0], ["--atol", 0.5], True),
        ([1.5], [1.0], ["--atol", 0.49], False),
        ([1.0], [2.0], ["--rtol", 0.5], True),
        ([2.0], [1.0], ["--rtol", 0.5], False),
        ([2.0], [1.0], ["--rtol", 0.5, "--atol", 0.5], True),
        (np.int8([-127]), np.int8([-128]), ["--rtol", 0.01], True),
        ([1.0], [INF], ["--rtol", 0.5], False),
        ([NAN], [1.0], ["--atol", 1e30], False),
        ([1, 1], [[1, 1]], [], False),
    ],
)
def test_tolerances(compare, a, b, options, same):
    assert compare(a, b, *options)["same"] == same


@pytest.mark.parametrize("order", "CF")
def test_says_where_the_first_nan_mismatch_is(cli, order):
    a = np.zeros((BLOCK_LENGTH, 3), order=order)
    a[0, 0] = NAN
    np.save("b.npy", a)
    a[BLOCK_LENGTH // 2, 1] = a[-1, 2] = NAN
    report = cli("compare - b.npy", stdin=to_bytes(a)).stdout.decode()
    assert f"2, the first at [{BLOCK_LENGTH // 2}, 1]" in report


def test_report_and_picture(cli):
    a = np.zeros((4, 5, 3), np.uint8)
    b = a.copy()
    b[1, 2, 0] = 30
    Image.fromarray(a).save("a.png")
    np.save("b.npy", b)
    result = cli("compare", "a.png", "b.npy", "--diff", "diff.png")
    assert [" ".join(line.split()) for line in result.stdout.decode().splitlines()] == [
        "shape (4, 5, 3)",
        "type uint8",
        "differing 1 of 60 (1.67%)",
        "NaN mismatches 0",
        "largest error 30 at [1, 2, 0], where A is 0 and B is 30",
        "mean error 0.5",
        "PSNR 36.37 dB, for a peak of 255",
        "result different",
    ]
    with Image.open("diff.png") as picture:
        assert np.argwhere(np.asarray(picture.convert("L")) > 128).tolist() == [[1, 2]]


def test_difference_as_an_array(compare):
    compare(np.asfortranarray([[1, NAN], [NAN, 4]]), [[3, 0], [NAN, 4]], "--diff", "diff.npy")
    assert np.load("diff.npy").tolist() == [[2, INF], [0, 0]]


def test_the_difference_of_empty_arrays_is_written_or_is_trouble(cli):
    np.save("a.npy", np.zeros((0, 3)))
    assert cli("compare a.npy a.npy --diff diff.npy").status == 0
    assert np.load("diff.npy").shape == (0, 3)
    result = cli("compare a.npy a.npy --diff diff.png")
    assert (result.status, "bug" in result.stderr) == (2, False)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.npy", "missing.npy"], "missing.npy: "),
        (["a.npy", "-"], "standard input: it holds several arrays"),
        (["-", "-"], "only one of the inputs"),
        (["a.npy", "text.npy"], "cannot be compared"),
        (["a.npy", "a.npy", "--atol", "nan"], "not a finite number"),
        (["a.npy", "a.npy", "--diff", "./a.npy"], "one of the job's inputs"),
        (["a.npy", "a.npy", "--diff", "-"], "needs a file"),
    ],
)
def test_trouble(cli, arguments, message):
    np.save("a.npy", [1])
    np.save("text.npy", ["1"])
    result = cli("compare", *arguments, stdin=to_bytes([1]) * 2)
    assert (result.status, result.stdout) == (2, b"")
    assert message in result.stderr
    assert np.load("a.npy") == [1]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda x: x[..., ::-1], "with B's red and blue swapped"),
        (lambda x: x.transpose(2, 0, 1)[None], "with B's axes in the order 2,3,1\n"),
        (lambda x: x[..., ::-1].transpose(2, 0, 1), "order 1,2,0 and B's red and blue swapped"),
        (lambda x: x[None], "with axes of length 1 left out"),
        (lambda x: x[::-1, :, ::-1], None),
    ],
)
def test_another_order_of_axes_or_channels_is_named(cli, change, said):
    np.save("a.npy", picture := np.random.default_rng(0).random((20, 30, 3)))
    np.save("b.npy", change(picture))
    result = cli("compare a.npy b.npy")
    assert result.status == 1
    assert said in result.stderr if said else not result.stderr
