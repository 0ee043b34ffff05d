"""Pipes and terminals, with real processes."""

import os
import re
import select
import signal
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tensortool as tt
from tests.cli.arrays import from_bytes, noise, to_bytes
from tests.cli.processes import PATIENCE, on_terminal, shell, started
from tests.support.posix import needs_posix

pytestmark = pytest.mark.usefixtures("cli")
SPLIT = "unflatten --dim 0 --sizes 2,-1"


def test_a_photograph_through_two_commands():
    Image.fromarray(noise(40, 50, 3, dtype=np.uint8)).save("photo.jpg")
    result = shell(
        "tensortool upsample photo.jpg --scale-factor 2 --mode bicubic |"
        "tensortool adaptive-maxpool --output-size 6,6 --indices idx.npy -o pooled.png"
    )
    assert (result.returncode, result.stderr) == (0, b"")
    large = tt.interpolate(Image.open("photo.jpg"), scale_factor=2, mode="bicubic", axes=(0, 1))
    values, indices = tt.adaptive_max_pool(large, 6, True, axes=(0, 1))
    np.testing.assert_array_equal(Image.open("pooled.png"), values)
    assert Path("idx.npy").read_bytes() == to_bytes(indices)


def test_names_travel_through_pipes_and_not_into_files():
    tokens = noise(49, 3)
    np.save("x.npy", tokens)
    split = "tensortool unflatten x.npy --layout TC --dim T --sizes H=7,W=7"
    result = shell(
        f"{split} | tee named.npy | tensortool upsample --size 7,14 > redirected.npy\n"
        f"{split} --plain | cat"
    )
    grid = tokens.reshape(7, 7, 3)
    assert (result.returncode, result.stdout) == (0, to_bytes(grid))
    assert b"# axes=H,W,C" in Path("named.npy").read_bytes()
    assert Path("redirected.npy").read_bytes() == to_bytes(grid.repeat(2, 1))


@pytest.mark.parametrize("indices", ["-", "stale.npy"])
def test_pool_and_unpool_in_one_pipeline(indices):
    array = noise(8, 8)
    np.save("stale.npy", np.zeros((1, 1), np.int64))
    np.save("x.npy", array)
    # The pool cannot put its index map in place until its input ends.
    result = shell(
        f"(cat x.npy; sleep 1) | tensortool adaptive-maxpool --size 1 --indices {indices} |"
        f"tensortool max-unpool --indices {indices} --size 8,8"
    )
    np.testing.assert_array_equal(from_bytes(result.stdout), [array * (array == array.max())])


@pytest.mark.parametrize("joint", ["{pool} | {unpool}", "{unpool} <({pool})"])
def test_large_values_are_never_unpooled_by_a_stale_index_map(joint):
    array = noise(600, 600)
    np.save("x.npy", array)
    pool = "(cat x.npy; sleep 1) | tensortool adaptive-maxpool --size 500 --indices i.npy"
    unpool = "tensortool max-unpool --indices i.npy --size 600 --max-memory $limit"
    line = joint.format(pool=pool, unpool=unpool)
    expected = tt.max_unpool(*tt.adaptive_max_pool(array, 500, True), output_size=600)
    # Under the first limit the values wait on the disk, and under the second in memory.
    for limit in ("900K", "1G"):
        np.save("i.npy", np.zeros((500, 500), np.int64))
        np.testing.assert_array_equal(
            from_bytes(shell(f"limit={limit}; {line}").stdout), [expected]
        )


@needs_posix("select on pipes")
def test_an_unpool_does_not_wait_for_the_next_array_when_its_index_maps_are_there():
    Path("maps.npy").write_bytes(to_bytes(np.array([1]), np.array([0])))
    with started("max-unpool --indices maps.npy --size 2 --plain") as process:
        for result in ([0, 7], [7, 0]):
            process.stdin.write(to_bytes(np.float32([7])))
            process.stdin.flush()
            expected = to_bytes(np.float32(result))
            assert select.select([process.stdout], [], [], PATIENCE)[0]
            assert process.stdout.read(len(expected)) == expected


def test_each_result_comes_before_the_next_array_is_sent():
    with started(f"{SPLIT} --plain") as process:
        for length in (4, 6):
            process.stdin.write(to_bytes(np.arange(length)))
            process.stdin.flush()
            expected = to_bytes(np.arange(length).reshape(2, -1))
            assert process.stdout.read(len(expected)) == expected
        assert process.communicate(timeout=PATIENCE) == (b"", b"")
        assert process.returncode == 0


@pytest.mark.parametrize("line", [f"{SPLIT} in/x.npy", f"{SPLIT} in -o out --dry-run", "--help"])
def test_a_closed_pipe_is_silent(line):
    Path("in").mkdir()
    np.save("in/x.npy", np.arange(4))
    reader, writer = os.pipe()
    os.close(reader)
    with started(line, stdout=writer) as process:
        os.close(writer)
        assert (process.stderr.read(), process.wait(PATIENCE)) == (b"", 141)


def test_an_input_is_not_replaced_by_way_of_standard_input():
    np.save("x.npy", np.arange(4))
    result = shell(f"tensortool {SPLIT} -o x.npy < x.npy")
    assert (result.returncode, np.load("x.npy").shape) == (1, (4,))


@pytest.mark.parametrize("source", ["x.npy", "< x.npy"])
def test_an_input_is_not_changed_by_way_of_standard_output(source):
    np.save("x.npy", np.arange(4))
    result = shell(f"tensortool {SPLIT} {source} >> x.npy")
    assert (result.returncode, Path("x.npy").read_bytes()) == (1, to_bytes(np.arange(4)))
    assert b"redirected" in result.stderr


def test_a_terminal_is_neither_read_nor_given_binary():
    np.save("x.npy", np.arange(4))
    status, shown = on_terminal(SPLIT, ("stdin", "stderr"))
    assert (status, "there is no input" in shown, "\x1b[" in shown) == (2, True, True)
    status, shown = on_terminal(f"{SPLIT} x.npy", ("stdout", "stderr"), NO_COLOR="1")
    assert (status, "-o" in shown, "\x1b[" in shown) == (2, True, False)


def test_a_terminal_takes_a_table_but_no_array_under_any_name():
    np.save("x.npy", np.arange(4))
    pool = "adaptive-maxpool x.npy --size 1"
    status, shown = on_terminal(f"{pool} --peaks - -o y.npy", ("stdout",))
    assert (status, shown.splitlines()[-1][-3:]) == (0, "3,3")
    assert on_terminal(f"{pool} -o /dev/stdout", ("stdout",)) == (2, "")


def test_a_terminal_is_told_the_shapes():
    np.save("x.npy", np.arange(4))
    assert on_terminal(f"{SPLIT} x.npy -o y.npy") == (
        0,
        "tensortool unflatten: x.npy (4,) int64 -> y.npy (2, 2) int64\r\n",
    )


def test_a_terminal_shows_progress_and_a_summary():
    Path("in").mkdir()
    np.save("in/a.npy", np.arange(4))
    Path("in/[bold]b.npy").touch()
    status, shown = on_terminal(f"{SPLIT} in -o out")
    text = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", shown)
    assert status == 1
    assert re.search(r"0/2 +[\d.]+ files/s .* left", text)
    assert "error: in/[bold]b.npy: it is empty" in text
    assert re.search(r"1 file written in [\d.]+ s, 1 failed\r\n$", text)


@needs_posix("named pipes")
def test_a_bar_can_be_interrupted_and_never_hides_the_cursor():
    os.mkfifo("stalled.npy")

    def interrupt(process, shown):
        if b"left" in shown:
            process.send_signal(signal.SIGINT)

    status, shown = on_terminal(f"{SPLIT} stalled.npy -o out/", meanwhile=interrupt)
    assert (status, "\x1b[?25l" in shown) == (130, False)
