"""Which files go through their stages together."""

import os
import time
from pathlib import Path

import pytest

from tensortool.batch.gates import Gates
from tensortool.batch.job import Files, Outcome
from tensortool.batch.stages import Begun, finish
from tensortool.core.resources import Resources

LIMIT = 64_000


def order_of_stages(folder, holds=(), most_at_once=3):
    """Run the files a to e, and spell their first stages in capitals."""
    order = []

    def work(files, _resources, _executor):
        name = Path(files.input).name
        order.append(name.upper())
        yield LIMIT // 8 if name in holds else 1
        order.append(name)
        return Outcome(files)

    files = [Files(str(folder / name), "") for name in "abcde"]
    outcomes = Gates.of(LIMIT, 1).run(work, files, Resources(), lambda _: "cpu", most_at_once)
    assert [outcome.files for outcome in outcomes] == files
    return "".join(order)


@pytest.fixture
def folder(tmp_path):
    for name in "abcde":
        (tmp_path / name).write_bytes(b"small")
    return tmp_path


def test_small_files_take_turns(folder):
    assert order_of_stages(folder) == "ABCabcDEde"
    assert order_of_stages(folder, most_at_once=1) == "AaBbCcDdEe"


def test_no_file_is_begun_while_a_large_array_waits(folder):
    assert order_of_stages(folder, holds="b") == "ABbaCDEcde"


def test_no_file_is_begun_while_one_holds_a_share_of_memory(folder):
    (folder / "b").write_bytes(bytes(LIMIT // 32))
    assert order_of_stages(folder) == "ABbaCDEcde"


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_no_file_is_begun_while_a_pipe_is_open(folder):
    os.remove(folder / "b")
    os.mkfifo(folder / "b")
    assert order_of_stages(folder) == "ABbaCDEcde"


def test_a_file_does_not_wait_with_more_than_it_first_said():
    order = []

    def work(name, *sizes):
        for size in sizes:
            yield size
            order.append(name)
        return Outcome(Files(name, ""))

    finish([Begun(work("a", 5, 6, 5)), Begun(work("b", 5, 5, 5))])
    assert "".join(order) == "aababb"


def test_a_file_is_not_timed_while_it_waits(monkeypatch):
    spent = []
    monkeypatch.setattr(time, "perf_counter", lambda: 100 + sum(spent))

    def work(first, second):
        spent.append(first)
        yield 0
        spent.append(second)
        return Outcome(Files("", ""))

    outcomes = finish([Begun(work(1, 2)), Begun(work(10, 20))])
    assert [outcome.seconds for outcome in outcomes] == [3, 30]
