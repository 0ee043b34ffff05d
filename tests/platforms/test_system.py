"""What takes other calls on Windows. Run these under wine too."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tensortool as tt
from tensortool.system import native
from tensortool.system.output import Output
from tests.cli.processes import COMMAND, PATIENCE, started
from tests.support.posix import needs_posix

pytestmark = pytest.mark.usefixtures("cli")
on_windows = pytest.mark.skipif(os.name != "nt", reason="needs Windows")
FOLD = "unflatten --dim 0 --sizes 2,-1"


def test_reading_at_a_position_leaves_the_file_where_it_was():
    Path("a").write_bytes(b"012\r\n\x1a6")
    with open("a", "rb", 0) as file:
        file.read(1)
        assert native.read_at(file.fileno(), 3, memoryview(found := bytearray(9))) == 4
        assert (found[:4], file.read(2)) == (b"\r\n\x1a6", b"12")


def test_a_lock_has_one_holder():
    with open("lock", "ab") as first, open("lock", "ab") as second:
        assert [native.try_lock(each.fileno()) for each in (first, second)] == [True, False]
        native.unlock(first.fileno())
        assert native.try_lock(second.fileno())


def test_a_temporary_can_be_removed_while_it_is_open():
    with Output("a") as output:
        os.unlink(output.share())
    assert not os.listdir()


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.tif", "x.nii"])
def test_an_input_can_be_replaced(cli, name):
    tt.save(name, np.ones((4, 6), "f4"))
    assert cli(f"upsample {name} --size 8,9 -o {name} --overwrite")[::2] == (0, "")
    assert (os.listdir(), np.asarray(tt.load(name)).squeeze().shape) == ([name], (8, 9))


def test_a_reader_that_has_gone_ends_the_command_silently():
    np.save("x.npy", np.zeros(1 << 20))
    with started(f"{FOLD} x.npy") as process:
        process.stdout.close()
        assert (process.wait(PATIENCE), process.stderr.read()) == (141, b"")


def test_standard_streams_may_be_files():
    np.save("x.npy", values := np.frombuffer(b"\r\n\x1a\n" * 9, "u1"))
    with open("x.npy", "rb") as source, open("y.npy", "wb") as target:
        subprocess.run([*COMMAND, *FOLD.split()], stdin=source, stdout=target, check=True)
    assert np.array_equal(np.load("y.npy"), values.reshape(2, -1))


@pytest.mark.parametrize("nowhere", ["/dev/null", pytest.param("NUL", marks=on_windows)])
def test_the_null_device_is_no_terminal(cli, nowhere):
    os.mkdir("in")
    np.save("in/x.npy", np.arange(4.0))
    assert cli(f"adaptive-maxpool in --size 2 -o {nowhere} --indices maps/").status == 0
    assert (sorted(os.listdir()), os.listdir("maps")) == (["in", "maps"], ["x.npy"])


@on_windows
def test_wildcards_are_expanded_in_inputs_alone():
    os.mkdir("[in]")
    for name in ("[in]/a.npy", "[in]/b1.npy", "b2.npy", "b3.npy"):
        np.save(name, np.zeros(4))
    line = f"{FOLD} [in]/*.npy --exclude b*.npy -o out/"
    subprocess.run([*COMMAND, *line.split()], check=True)
    assert os.listdir("out") == ["a.npy"]


@on_windows
def test_listed_paths_on_two_drives_stay_inside_the_output(cli):
    here, there = os.path.abspath("x.npy"), os.path.abspath(os.__file__)
    if here[0] == there[0]:
        pytest.skip("needs Python on another drive than the temporary folder")
    np.save(here, np.zeros(4))
    Path("list").write_text(f"{here}\n{there}\n")
    listing = cli(f"{FOLD} --files-from list -o out --dry-run").stdout.decode()
    outputs = [line.split(" -> ")[1] for line in listing.splitlines()]
    assert outputs == [os.path.join("out", path.replace(":", "")) for path in (here, there)]


@needs_posix("signal masks")
def test_spawning_workers_as_on_macos_leaves_the_signals_to_their_thread():
    script = """if True:
        import signal
        from tensortool.system import interrupts
        interrupts.exit_on_signals()
        from tensortool.batch.processes import ProcessPool
        from tensortool.core import resources
        from tensortool.system import native
        native.FORKS_SAFELY = False
        with ProcessPool(resources.Resources(), []):
            assert {signal.SIGINT, signal.SIGTERM} <= signal.pthread_sigmask(signal.SIG_BLOCK, ())
    """
    subprocess.run([sys.executable, "-c", script], check=True)
