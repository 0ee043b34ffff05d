import pytest

from tensortool.cli import parameters
from tensortool.core.axes import parse_names


@pytest.mark.parametrize(
    ("read", "text", "value"),
    [
        (parameters.sizes, "224", 224),
        (parameters.sizes, "224,", (224,)),
        (parameters.sizes, "1080,1920", (1080, 1920)),
        (parameters.sizes, "(1080, 1920)", (1080, 1920)),
        (parameters.sizes, "224x224", (224, 224)),
        (parameters.sizes, "8 X 8 X 8", (8, 8, 8)),
        (parameters.sizes, "None,5", (None, 5)),
        (parameters.sizes, "none", (None,)),
        (parameters.factors, "0.5", 0.5),
        (parameters.factors, "2,1e-1", (2, 0.1)),
        (parameters.split_sizes, "4", (4,)),
        (parameters.split_sizes, "2,-1", (2, -1)),
        (parameters.split_sizes, "B1=2, B2=-1", (("B1", 2), ("B2", -1))),
        (parameters.axes, "-2,W", (-2, "W")),
        (parse_names, "HWC", ("H", "W", "C")),
        (parse_names, "batch,T,C", ("batch", "T", "C")),
        (parse_names, "time", ("time",)),
        (parameters.memory, "4 GiB", 4 << 30),
        (parameters.memory, "1.5m", 3 << 19),
        (parameters.memory, "100", 100),
        (parameters.value_range, "minmax", "minmax"),
        (parameters.value_range, "-1000,400", (-1000, 400)),
    ],
)
def test_reads(read, text, value):
    assert read(text) == value


@pytest.mark.parametrize(
    ("read", "text", "cause"),
    [
        (parameters.sizes, "1920x1080", "1080,1920 if 1920 is the width, or 1920,1080 if 1080"),
        (parameters.sizes, "2.5", "not a whole number"),
        (parameters.sizes, "4,,4", "not a whole number"),
        (parameters.sizes, "", "not a whole number"),
        (parameters.lengths, "none", "not a whole number"),
        (parameters.factors, "50%", "not a number"),
        (parameters.scale_factors, "1/0", "not a fraction"),
        (parameters.modes, "linear,sinc", "'sinc' is not one of"),
        (parameters.split_sizes, "A=2,3", "not NAME=VALUE"),
        (parameters.axes, "1.5", "number or name"),
        (parse_names, "HHC", "two axes are named 'H'"),
        (parse_names, "H W C", "cannot name an axis"),
        (parameters.memory, "0", "not an amount"),
        (parameters.memory, "lots", "not an amount"),
        (parameters.memory, "9" * 400, "not an amount"),
        (parameters.value_range, "5,5", "below"),
        (parameters.value_range, "0,nan", "finite"),
        (parameters.value_range, "auto", "neither"),
    ],
)
def test_refuses(read, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)
