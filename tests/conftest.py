from typing import NamedTuple

import pytest
from click.testing import CliRunner

from tensortool.cli.main import program


class Result(NamedTuple):
    status: int
    stdout: bytes
    stderr: str


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run the command in this process, in a fresh directory. Its first argument is split.

    Its files stay in this process too, where tests can watch them. `tests.cli.processes` runs the
    real command.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tensortool.cli.job._takes_processes", lambda files: False)

    def run(words, *others, stdin=b""):
        arguments = [*words.split(), *others]
        result = CliRunner().invoke(program, map(str, arguments), stdin, catch_exceptions=False)
        return Result(result.exit_code, result.stdout_bytes, result.stderr)

    return run


@pytest.fixture
def band_bytes(monkeypatch):
    """Give a function that caps the bytes of a band, so that small arrays are cut into many."""
    return lambda size: monkeypatch.setattr("tensortool.core.resources.MOST_BAND_BYTES", size)
