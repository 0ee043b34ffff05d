import os
import signal
import subprocess
import sys

import pytest

from tensortool.errors import FileError, OptionError
from tensortool.system.output import Output, Temporary
from tests.support.posix import needs_posix

PRELUDE = """
import os, signal, sys, threading
from tensortool.errors import FileError
from tensortool.system.output import Output, remove_all
"""


def put(path, data=b"new"):
    with Output(path) as output:
        output.write(data)
        output.commit()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def run_script(script, folder):
    command = [sys.executable, "-c", PRELUDE + script]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_nothing_changes_without_commit(tmp_path):
    put(tmp_path / "a", b"old")
    with Output(tmp_path / "a") as output:
        output.write(b"new")
        assert (tmp_path / "a").read_bytes() == b"old"
    assert contents(tmp_path) == {"a": b"old"}


def test_the_longest_name(tmp_path):
    put(tmp_path / ("n" * 255))
    assert contents(tmp_path) == {"n" * 255: b"new"}


@needs_posix("permissions")
def test_permissions_are_those_of_a_new_file_or_of_the_old_one(tmp_path):
    (tmp_path / "plain").touch()
    put(tmp_path / "a")
    assert (tmp_path / "a").stat().st_mode == (tmp_path / "plain").stat().st_mode
    (tmp_path / "a").chmod(0o640)
    put(tmp_path / "a")
    assert (tmp_path / "a").stat().st_mode & 0o777 == 0o640


@needs_posix("symbolic links")
def test_a_link_stays_and_its_target_is_written(tmp_path):
    (tmp_path / "link").symlink_to("target")
    for data in (b"first", b"second"):
        put(tmp_path / "link", data)
        assert (tmp_path / "link").is_symlink()
        assert (tmp_path / "target").read_bytes() == data


@needs_posix("named pipes")
def test_a_named_pipe_is_written_directly(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    put(tmp_path / "pipe")
    assert os.read(reader, 9) == b"new"
    assert (tmp_path / "pipe").is_fifo()
    os.close(reader)


@pytest.mark.parametrize(("name", "cause"), [("no/a", "folder does not exist"), (".", "directory")])
def test_impossible_destinations(name, cause, tmp_path):
    with pytest.raises(FileError, match=cause):
        put(tmp_path / name)


@needs_posix("a pseudo-terminal")
def test_a_terminal_is_refused(monkeypatch):
    controller, terminal = os.openpty()
    with open(controller, "rb"), open(terminal, "w") as file:
        monkeypatch.setattr(sys, "stdout", file)
        with pytest.raises(OptionError, match="terminal"):
            Output("-")


@needs_posix("EPIPE, which on Windows only the command's own streams give")
def test_a_closed_pipe_is_not_a_file_error(monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as file:
        monkeypatch.setattr(sys, "stdout", file)
        with pytest.raises(BrokenPipeError):
            put("-")


def test_an_output_too_large_for_the_disk_is_refused_at_once(tmp_path):
    with Output(tmp_path / "a") as output, pytest.raises(FileError, match=r"needs 1024 PiB.*free"):
        output.reserve(1 << 60)
    assert not contents(tmp_path)


@needs_posix("resource limits")
def test_a_short_write_is_an_error(tmp_path):
    script = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
with Output("a") as output:
    output.write(bytes(101))
    output.commit()
"""
    assert "FileError: cannot write 'a': File too large" in run_script(script, tmp_path).stderr
    assert not contents(tmp_path)


def test_values_never_stand_beside_the_wrong_index_map(tmp_path, monkeypatch):
    seen, rename = [], Temporary.rename

    def watch(temporary):
        seen.append({name: data for name, data in contents(tmp_path).items() if name[0] != "."})
        rename(temporary)

    put(tmp_path / "values", b"old")
    put(tmp_path / "indices", b"old")
    monkeypatch.setattr(Temporary, "rename", watch)
    with Output(tmp_path / "values") as values, Output(tmp_path / "indices") as indices:
        values.write(b"new")
        indices.write(b"new")
        values.commit(indices)
    assert seen == [{"indices": b"old"}, {"indices": b"new"}]
    assert contents(tmp_path) == {"values": b"new", "indices": b"new"}


@needs_posix("signals")
def test_killed_runs_leave_one_temporary_and_a_rerun_none(tmp_path):
    script = 'output = Output("a"); output.write(b"part"); os.kill(os.getpid(), signal.SIGKILL)'
    for _ in range(2):
        assert run_script(script, tmp_path).returncode == -signal.SIGKILL
        assert list(contents(tmp_path).values()) == [b"part"]
    put(tmp_path / "a")
    assert contents(tmp_path) == {"a": b"new"}


def test_two_writers_of_one_file_do_not_disturb_each_other(tmp_path):
    with Output(tmp_path / "a") as first:
        first.write(b"first")
        put(tmp_path / "a", b"same process")
        run_script('with Output("a") as o: o.write(b"other process"); o.commit()', tmp_path)
        assert (tmp_path / "a").read_bytes() == b"other process"
        first.commit()
    assert contents(tmp_path) == {"a": b"first"}


@needs_posix("an open file's name to go at once")
def test_a_writer_never_publishes_the_bytes_of_a_later_one(tmp_path):
    with Output(tmp_path / "a") as first:
        first.write(b"first")
        run_script('o = Output("a"); o.write(b"half"); os._exit(1)', tmp_path)
        assert list(contents(tmp_path).values()) == [b"half"]
        first.write(b", whole")
        first.commit()
    assert (tmp_path / "a").read_bytes() == b"first, whole"


def test_a_temporary_may_be_taken_away_at_the_last_moment(tmp_path, monkeypatch):
    replace, synced = os.replace, []

    def lose_it_first(source, destination):
        monkeypatch.setattr(os, "replace", replace)
        os.unlink(source)
        replace(source, destination)

    monkeypatch.setattr(os, "replace", lose_it_first)
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    with Output(tmp_path / "a") as output:
        output.write(b"whole")
        output.commit(in_place=True)
    assert contents(tmp_path) == {"a": b"whole"}
    assert synced[-1] == (tmp_path / "a").stat().st_ino


def test_every_leftover_of_an_output_is_removed_and_no_other(tmp_path):
    run_script('held = [Output(name) for name in "aaab"]; os._exit(1)', tmp_path)
    assert len(contents(tmp_path)) == 4
    put(tmp_path / "a")
    assert sorted(contents(tmp_path).values()) == [b"", b"new"]


def test_a_large_folder_is_not_listed_for_each_output(tmp_path, monkeypatch):
    listed, scandir = [], os.scandir
    for number in range(50):
        (tmp_path / str(number)).touch()
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    monkeypatch.setattr("time.monotonic", lambda: 0.0)
    for name in "abc":
        put(tmp_path / name)
    assert len(listed) == 1


def test_an_interrupt_removes_every_thread_s_temporary_and_allows_no_more(tmp_path):
    script = """
outputs = []
thread = threading.Thread(target=lambda: outputs.append(Output("a")))
thread.start(); thread.join()
remove_all()
for step in (outputs[0].commit, lambda: Output("b")):
    try: step()
    except FileError as error: print(error)
"""
    assert run_script(script, tmp_path).stdout.count("interrupted") == 2
    assert not contents(tmp_path)
