import pytest


@pytest.fixture
def stored(tmp_path):
    """Put bytes in a file whose name says nothing of its format."""

    def store(data):
        path = tmp_path / "input.dat"
        path.write_bytes(data)
        return path

    return store
