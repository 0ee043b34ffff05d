import pytest

from tests.backends.cpu.fenced import Fenced


@pytest.fixture(scope="module")
def fences():
    return [Fenced() for _ in range(4)]
