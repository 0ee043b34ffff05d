import csv
from pathlib import Path

import numpy as np
import pytest

from tests.formats.files import npy_bytes


@pytest.fixture
def peak_table(cli):
    def run(array, *options):
        line = "adaptive-maxpool --peaks peaks.csv -o out.npy"
        result = cli(line, *options, stdin=npy_bytes(array))
        assert result.status == 0, result.stderr
        return Path("peaks.csv").read_text()

    return run


def assert_point_at_values(table, array, cells):
    rows = list(csv.DictReader(table.splitlines()))
    assert len({tuple(row.values())[:3] for row in rows}) == len(rows) == cells
    for row in rows:
        position = tuple(int(row.get(f"peak_{axis}", row[f"cell_{axis}"])) for axis in range(3))
        assert array[position] == np.float32(row["value"])


def test_a_row_for_each_cell(peak_table):
    array = np.float32([[0.1, 0, 0, 0], [0, 0, np.nan, 0], [0, 0, 0, 0]])
    table = peak_table(array, "--size", "1,2", "--layout", "HW")
    assert table == "cell_H,cell_W,value,peak_H,peak_W\n0,0,0.1,0,0\n0,1,nan,1,2\n"


@pytest.mark.parametrize("most", [300, 1 << 20])
@pytest.mark.parametrize(("axes", "cells"), [("0,1", 12 * 5), ("2,0", 12 * 11)])
def test_coordinates_point_at_the_value(peak_table, band_bytes, axes, cells, most):
    array = np.random.default_rng(1).random((9, 11, 5), np.float32)
    band_bytes(most)
    assert_point_at_values(peak_table(array, "--size", "4,3", "--axes", axes), array, cells)


def test_a_table_too_long_to_write_at_once(peak_table):
    array = np.random.default_rng(1).random((1400, 5, 4), np.float32)
    assert_point_at_values(peak_table(array, "--size", "4,3", "--axes", "1,2"), array, 1400 * 12)


def test_no_name_from_a_header_becomes_a_formula(cli):
    # The name "=1,2", which --layout would refuse too.
    comment = b" # axes=%3D1%2C2"
    data = npy_bytes(np.float32([1, 2])).replace(b"}" + b" " * len(comment), b"}" + comment)
    result = cli("adaptive-maxpool --size 1 --axes 0 --peaks - -o out.npy", stdin=data)
    assert (result.status, result.stdout) == (1, b"")
    assert "header is damaged" in result.stderr
