import csv

import numpy as np
import pytest

import tensortool as tt
from tensortool.formats.io.output import Output
from tensortool.formats.peaks import PeakWriter


def peak_table(path, array, size, axes, names=None, bands=1):
    values, indices = tt.adaptive_max_pool(array, size, return_indices=True, axes=axes)
    with Output(path) as output:
        writer = PeakWriter(output, array.shape, values.shape, axes, names)
        for band in zip(np.array_split(values, bands), np.array_split(indices, bands), strict=True):
            writer.write(*band)
        output.commit()
    return path.read_text()


def test_a_row_for_each_cell(tmp_path):
    array = np.float32([[0.1, 0, 0, 0], [0, 0, np.nan, 0], [0, 0, 0, 0]])
    table = peak_table(tmp_path / "peaks.csv", array, (1, 2), (0, 1), ("H", "W"))
    assert table == "cell_H,cell_W,value,peak_H,peak_W\n0,0,0.1,0,0\n0,1,nan,1,2\n"


@pytest.mark.parametrize("bands", [1, 3])
@pytest.mark.parametrize("axes", [(0, 1), (2, 0)])
def test_coordinates_point_at_the_value(tmp_path, axes, bands):
    array = np.random.default_rng(1).random((9, 11, 5), np.float32)
    table = peak_table(tmp_path / "peaks.csv", array, (4, 3), axes, bands=bands)
    rows = list(csv.DictReader(table.splitlines()))
    assert len({tuple(row.values())[:3] for row in rows}) == 12 * array.shape[3 - sum(axes)]
    for row in rows:
        position = tuple(int(row.get(f"peak_{axis}", row[f"cell_{axis}"])) for axis in range(3))
        assert array[position] == np.float32(row["value"])


def test_names_stay_text(tmp_path):
    table = peak_table(tmp_path / "peaks.csv", np.float32([1, 2]), 1, (0,), ("=1,2",))
    assert next(csv.reader(table.splitlines())) == ["cell_=1,2", "value", "peak_=1,2"]
