"""Jobs on many files."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.cli.arrays import noise
from tests.support.posix import as_on_posix, needs_posix

ODD_NAMES = ["a b.npy", "100%s {0}.npy", "[red]x[bold].npy", "猫.npy", "-n.npy"]
if os.name == "posix":
    ODD_NAMES.append("*.npy")


def make(*names, shape=(4, 6)):
    for seed, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        with open(name, "wb") as file:
            np.save(file, noise(*shape, dtype=np.uint8, seed=seed))


def tree(root="out"):
    return sorted(p.relative_to(root).as_posix() for p in Path(root).rglob("*") if not p.is_dir())


@pytest.fixture
def double(cli):
    return lambda line, **more: as_on_posix(cli(f"upsample --scale-factor 2 {line}", **more))


@pytest.mark.parametrize("threads", [1, 3])
def test_a_tree_is_mirrored(double, threads):
    names = sorted([*ODD_NAMES, "deep/er/UPPER.NPY"])
    make(*(f"in/{name}" for name in names))
    result = double(f"in -r -o out --threads {threads}")
    assert (result.status, result.stdout, tree()) == (0, b"", names)
    assert f"{len(names)} files written" in result.stderr
    for name in names:
        expected = np.load(f"in/{name}").repeat(2, 0).repeat(2, 1)
        np.testing.assert_array_equal(np.load(f"out/{name}"), expected)


@pytest.mark.parametrize(
    ("flags", "written", "passed_over"),
    [
        ("", ["a.npy", "b_mask.npy"], "3 files and 2 folders"),
        ("-r", ["a.npy", "b_mask.npy", "sub/c.npy"], "3 files and 1 folder"),
        ("-r --exclude *_mask.* --exclude sub/", ["a.npy"], "4 files and 2 folders"),
        ("-r --include *.dat --include c.*", ["d.dat", "sub/c.npy"], "4 files"),
        ("-r --include sub/*.npy", ["sub/c.npy"], "5 files"),
        ("-r --include s* --include a*", ["a.npy"], "5 files"),
        ("-r --include **/a.npy", ["a.npy"], "5 files"),
        ("--format PNG", ["a.png", "b_mask.png"], "3 files"),
    ],
)
def test_selection(double, flags, written, passed_over):
    make("in/a.npy", "in/b_mask.npy", "in/sub/c.npy", "in/d.dat", "in/._a.npy", "in/.git/e.npy")
    os.mkfifo("in/pipe.npy") if os.name == "posix" else Path("in/other").touch()
    result = double(f"in -o out {flags}")
    assert (result.status, tree()) == (0, written)
    assert f"skipped {passed_over}" in result.stderr


@needs_posix("symbolic links")
def test_links_are_followed_loops_end_and_the_output_is_not_read(double):
    make("in/a.npy", "elsewhere/b.npy")
    Path("in/loop").symlink_to(".")
    Path("in/linked").symlink_to("../elsewhere")
    for _ in range(2):
        assert double("in -r -o in/out --overwrite").status == 0
        assert tree("in/out") == ["a.npy", "linked/b.npy"]


def test_named_files_go_to_the_top_and_may_be_repeated(double):
    make("a.npy", "in/b.npy")
    assert double("a.npy in/b.npy ./a.npy -o out").status == 0
    assert double("a.npy -o new/").status == 0
    assert double("in/b.npy -o new").status == 0
    assert tree() == tree("new") == ["a.npy", "b.npy"]


@pytest.mark.parametrize(
    ("listed", "flags"),
    [
        (b"in/a b.npy\nin/sub/c.npy\n", ""),
        (b"\xef\xbb\xbf./in/a b.npy\r\n\r\n./in/sub/c.npy", ""),
        (b"in/a b.npy\0in/sub/c.npy\0", "--null"),
        (b"in\0in/a b.npy\0in/sub\0in/sub/c.npy\0", "--null"),
    ],
)
def test_lists(double, listed, flags):
    make("in/a b.npy", "in/sub/c.npy")
    assert double(f"--files-from - {flags} -o out", stdin=listed).status == 0
    assert tree() == ["in/a b.npy", "in/sub/c.npy"]


def test_a_list_cannot_lead_out_of_the_output(double, tmp_path, monkeypatch):
    make("in/a.npy", "in/sub/c.npy", "here/x.npy")
    monkeypatch.chdir("here")
    Path("list").write_text(f"../in/a.npy\n{tmp_path}/in/sub/c.npy\n")
    assert double("--files-from list -o out").status == 0
    assert tree() == ["a.npy", "sub/c.npy"]


@needs_posix("names that end in a space")
def test_a_list_is_filtered_and_its_missing_files_fail_even_in_a_dry_run(double):
    make("a.npy", "b.npy", "old/c.npy")
    listed = b"a.npy\nb.npy \nold/c.npy\n"
    result = double("--files-from - --exclude old -o out --dry-run", stdin=listed)
    assert (result.status, result.stdout) == (1, b"a.npy -> out/a.npy\n")
    assert "b.npy : there is no such file\n  hint: spaces" in result.stderr


def test_an_empty_list_is_no_work(double):
    assert double("--files-from - -o out").status == 0


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("in other -o out", 1, "in/a.npy and other/a.npy would both"),
        ("in -o other", 1, "--skip-existing"),
        ("in -o in", 1, "is an input"),
        ("in/sub -r -o in --overwrite", 1, "would also be the output of in/sub/sub/c.npy"),
        ("in -o in --skip-existing", 1, "cannot tell whether it is done"),
        ("in/sub -r -o in --skip-existing", 1, "in/sub/c.npy is an input"),
        ("in -o list/out/", 1, "error: cannot make the directory list/out/"),
        ("other -o out --include *.NPY", 1, "letter case"),
        ("nested -o out", 1, "--recursive"),
        ("in", 2, "output directory"),
        ("in -o out.npy", 2, "must be a directory"),
        ("in -o list", 2, "must be a directory"),
        ("- in -o out", 2, "standard input"),
        ("--files-from list -o out", 1, "--null"),
        ("--files-from lines --null -o out", 1, "leave out --null"),
        ("--files-from lines --report lines -o out", 2, "one of the job's inputs"),
        ("--files-from gone -o out", 1, "--files-from gone"),
    ],
)
def test_refused_before_anything_is_written(double, line, status, cause):
    make(
        "in/a.npy", "in/b.npy", "in/sub/c.npy", "in/sub/sub/c.npy", "other/a.npy", "nested/x/a.npy"
    )
    Path("list").write_bytes(b"in/a.npy\0")
    Path("lines").write_bytes(b"in/a.npy\n")
    before = {name: Path(name).read_bytes() for name in tree(".")}
    result = double(line)
    assert (result.status, cause in result.stderr) == (status, True), result.stderr
    assert {name: Path(name).read_bytes() for name in tree(".")} == before
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "line", ["upsample --size-from gone.png", "max-unpool --size 9,9 --indices gone"]
)
def test_what_every_file_needs_is_missed_once(cli, line):
    make("in/a.npy", "in/b.npy")
    result = cli(f"{line} in -o out")
    assert (result.status, result.stderr.count("gone"), os.listdir()) == (1, 1, ["in"])


def test_the_summary_owns_up_to_folders_that_were_left(double):
    make("in/a.npy", "in/.hidden/b.npy")
    assert "--recursive" not in double("in -o in/out").stderr
    assert "--recursive" in double("in -o elsewhere").stderr
    assert "skipped 2 folders" in double("in -r -o in/out --overwrite").stderr


def test_skip_existing_overwrite_and_dry_run(double):
    make("in/a.npy", "in/b.npy")
    make("out/a.npy", shape=(8, 12))
    kept = Path("out/a.npy").read_bytes()
    listing = double("in -o out --skip-existing --dry-run").stdout.decode()
    assert listing == "in/a.npy is skipped: out/a.npy is done\nin/b.npy -> out/b.npy\n"
    assert tree() == ["a.npy"]
    assert "1 skipped" in double("in -o out --skip-existing").stderr
    assert (tree(), Path("out/a.npy").read_bytes()) == (["a.npy", "b.npy"], kept)
    assert double("in -o out --overwrite").status == 0
    assert Path("out/a.npy").read_bytes() != kept


@needs_posix("symbolic links")
def test_bad_files_are_named_and_the_rest_finished(double):
    make("in/a.npy", "in/z.npy")
    make("out/z.npy", shape=(8, 12))
    Path("in/[b]empty.png").touch()
    Path("in/dangling.npy").symlink_to("gone")
    result = double("in -o out --skip-existing --report logs/report.jsonl")
    assert (result.status, tree()) == (1, ["a.npy", "z.npy"])
    assert "in/[b]empty.png: it is empty" in result.stderr
    assert "\x1b" not in result.stderr
    lines = map(json.loads, Path("logs/report.jsonl").read_text().splitlines())
    assert sorted((line["input"], line["status"], "error" in line) for line in lines) == [
        ("in/[b]empty.png", "failed", True),
        ("in/a.npy", "ok", False),
        ("in/dangling.npy", "failed", True),
        ("in/z.npy", "skipped", False),
    ]


def test_a_folder_that_cannot_be_listed_fails_alone(double, monkeypatch):
    make("in/locked/a.npy", "in/open/b.npy")
    scandir = os.scandir

    def refuse(path):
        if Path(path) == Path("in/locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refuse)
    result = double("in -r -o out")
    assert (result.status, tree()) == (1, ["open/b.npy"])
    assert "in/locked: cannot be listed: Permission denied" in result.stderr


def test_fail_fast(double):
    make("in/a.npy", "in/c.npy")
    Path("in/b.npy").touch()
    result = double("in -o out --fail-fast --threads 1")
    assert (result.status, tree()) == (1, ["a.npy"])
    assert "1 not started" in result.stderr


def test_a_note_is_shown_once(double):
    make("in/a.npy", shape=(20, 20, 3))
    make("in/b.npy", shape=(30, 16, 1))
    assert double("in -o out").stderr.count("note:") == 1


def test_index_maps_and_sizes_are_mirrored_too(cli):
    Path("in/sub").mkdir(parents=True)
    images = {"a": noise(8, 12, dtype=np.uint8), "sub/b": noise(6, 10, dtype=np.uint8)}
    for name, image in images.items():
        Image.fromarray(image).save(f"in/{name}.png")
    pool = "adaptive-maxpool in -r --size 2 -o out --indices maps"
    assert cli(pool).status == 0
    assert (tree(), tree("maps")) == (["a.png", "sub/b.png"], ["a.npy", "sub/b.npy"])
    Path("maps/a.npy").unlink()
    assert "1 file written" in cli(pool, "--skip-existing").stderr
    unpool = "max-unpool out -r --indices maps --size-from in --format npy -o back"
    assert cli(unpool).status == 0
    for name, image in images.items():
        sparse = np.load(f"back/{name}.npy")
        assert np.count_nonzero(sparse) == 4
        np.testing.assert_array_equal(sparse[sparse > 0], image[sparse > 0])


def test_of_several_namesakes_only_the_exact_one_gives_the_sizes(cli):
    make("in/a.npy", "in/b.npy")
    make("sizes/a.npy", shape=(7, 9))
    for name in ("a.bmp", "a.png", "a.tif", "b.bmp", "b.png"):
        Image.new("L", (3, 3)).save(f"sizes/{name}")
    result = cli("upsample in --size-from sizes -o out")
    assert (result.status, tree(), np.load("out/a.npy").shape) == (1, ["a.npy"], (7, 9))
