import json
import re
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from tests.cli.arrays import BLOCK_LENGTH, to_bytes
from tests.support.posix import needs_posix


@pytest.fixture(autouse=True)
def modern_terminal(monkeypatch):
    """On Windows, rich takes captured output for an old console's."""
    monkeypatch.setattr("rich.console.detect_legacy_windows", lambda: False)


def facts(cli, array):
    result = cli("info", "--json", stdin=to_bytes(array))
    assert (result.status, result.stderr) == (0, "")
    (found,) = json.loads(result.stdout, parse_constant=pytest.fail)
    return [found[key] for key in ("min", "max", "mean", "nan_count", "inf_count")]


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (np.float32([1, np.nan, 3, np.inf, -np.inf]), [1, 3, 2, 1, 2]),
        (np.float64([np.nan]), [None, None, None, 1, 0]),
        (np.float64([1.5e308] * 4), [1.5e308, 1.5e308, 1.5e308, 0, 0]),
        (np.float16([60000, 60000]), [60000, 60000, 60000, 0, 0]),
        (np.int64([-(2**63), 2**63 - 1]), [-(2**63), 2**63 - 1, -0.5, 0, 0]),
        (np.uint64([2**64 - 1] * 3), [2**64 - 1, 2**64 - 1, 2.0**64, 0, 0]),
        (np.array([1, 300], ">u2"), [1, 300, 150.5, 0, 0]),
        (np.array([True, False, False, False]), [0, 1, 0.25, 0, 0]),
        (np.complex64([3 + 4j, 1j, complex(np.inf, np.nan)]), [1, 5, 3, 1, 0]),
        (np.float32(7), [7, 7, 7, 0, 0]),
        (np.zeros((0, 3)), [None, None, None, 0, 0]),
        (np.array(["a", "b"]), [None, None, None, 0, 0]),
    ],
)
def test_statistics(cli, array, expected):
    assert facts(cli, array) == expected
    assert cli("info", "--preview", stdin=to_bytes(array)).status == 0


def test_many_blocks(cli):
    array = np.random.default_rng(1).normal(size=(3, BLOCK_LENGTH + 5))
    array[:, 9] = np.nan
    expected = [np.nanmin(array), np.nanmax(array), np.nanmean(array), 3, 0]
    assert facts(cli, np.asfortranarray(array)) == pytest.approx(expected)


def test_a_row_for_each_array_despite_a_bad_file(cli, tmp_path):
    Image.new("RGB", (5, 4), (1, 2, 6)).save("a.png")
    (tmp_path / "bad.npy").write_bytes(to_bytes(np.zeros(9))[:-1])
    stream = to_bytes(np.int8([-3, 5])) + to_bytes(np.float32([[np.nan, 0.5]]))
    result = cli("info", "a.png", "bad.npy", "-", stdin=stream)
    assert [line.split() for line in result.stdout.decode().splitlines()] == [
        ["file", "format", "shape", "axes", "type", "min", "max", "mean", "NaN"],
        ["a.png", "png", "4,5,3", "H,W,C", "uint8", "1", "6", "3", "0"],
        ["-", "npy", "2", "-", "int8", "-3", "5", "1", "0"],
        ["-", "npy", "1,2", "-", "float32", "0.5", "0.5", "0.5", "1"],
    ]
    assert result.status == 1
    assert "bad.npy: it is truncated" in result.stderr


def test_every_member_of_an_archive(cli):
    np.savez("a.npz", x=[1], y=[2, 3])
    found = json.loads(cli("info", "a.npz", "--json").stdout)
    assert [(entry["key"], entry["max"]) for entry in found] == [("x", 1), ("y", 3)]


@needs_posix("names of any bytes")
def test_a_file_name_stays_text(cli):
    np.save("[bold]:smile:\x1b[2J.npy", [1])
    assert b"[bold]:smile:\\x1b[2J.npy" in cli("info", "[bold]:smile:\x1b[2J.npy").stdout


@needs_posix("names of any bytes")
def test_json_is_unicode_even_if_a_file_name_is_not(cli):
    np.save("\udcffé.npy", np.zeros(1))
    assert json.loads(cli("info --json", "\udcffé.npy").stdout)[0]["file"] == "\\udcffé.npy"


@pytest.mark.parametrize("columns", [30, 79, 80, 100])
def test_a_narrow_terminal_breaks_nothing_but_the_file_name(cli, monkeypatch, columns):
    for name, value in {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": str(columns)}.items():
        monkeypatch.setenv(name, value)
    np.save("x" * 40, np.full((24, 64, 64), 0.123456, np.float32))
    _, row, *rest = cli("info", "x" * 40 + ".npy").stdout.decode().splitlines()
    name, *cells = row.split()
    assert cells == ["npy", "24,64,64", "-", "float32", *["0.123456"] * 3, "0"]
    assert name + "".join(rest) == "x" * 40 + ".npy"
    assert len(row) <= columns if columns >= 80 else not rest


@pytest.mark.parametrize("command", [["info"], ["info", "--preview"], ["compare", "big.npy"]])
def test_memory_is_bounded(cli, command):
    np.save("big.npy", np.zeros((4, 4), np.float32))
    cli(*command, "big.npy")  # so that imports are not counted
    np.lib.format.open_memmap("big.npy", "w+", np.float32, (4096, 4096)).flush()
    tracemalloc.start()
    result = cli(*command, "big.npy", "--max-memory", "1M")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result.status == 0
    assert peak < 16 << 20


@pytest.fixture
def preview(cli, monkeypatch):
    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {"COLUMNS": "8", "COLORTERM": "truecolor", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    return lambda *args, **kwargs: cli("info", "--preview", *args, **kwargs).stdout.decode()


@pytest.mark.parametrize("order", "CF")
def test_preview_without_colour_shows_the_middle_plane(preview, order):
    volume = np.zeros((5, 8, 16), order=order)
    volume[2, :4, 8:] = 1
    lines = preview(stdin=to_bytes(volume)).splitlines()
    assert lines[2:] == ["....%%%%", "........", "showing [2, :, :]"]


def test_an_outlier_does_not_flatten_the_preview(preview):
    ramp = np.tile(np.arange(32.0), (8, 1))
    ramp[0, 0] = 1e9
    assert len(set(preview(stdin=to_bytes(ramp)).splitlines()[-1])) > 4


@needs_posix("COLORTERM, which rich does not read on Windows")
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_preview_draws_a_picture_in_its_colours(preview, monkeypatch, mode):
    monkeypatch.setenv("FORCE_COLOR", "1")
    Image.fromarray(np.uint8([[[255, 0, 0]] * 8, [[0, 0, 255]] * 8])).convert(mode).save("a.png")
    cells = re.findall("\x1b\\[([0-9;]+)m\N{UPPER HALF BLOCK}", preview("a.png"))
    assert cells == ["38;2;255;0;0;48;2;0;0;255"] * 8
