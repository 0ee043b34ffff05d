"""The table of cases that the CPU runs."""

import pytest

from tests.backends.cuda.arrays import IS_REAL
from tests.support import oracle
from tests.support.cases import CASES


@pytest.mark.parametrize("case", CASES, ids=str)
def test_table(case):
    result, on_cpu = case.run(device="cuda"), case.run(device="cpu")
    for pair in zip(result, on_cpu, strict=True) if type(result) is tuple else [(result, on_cpu)]:
        oracle.assert_identical(*pair)
    # A GPU machine has its own release of PyTorch, whose results may not be the ones we follow.
    if not IS_REAL:
        case.check(result)
