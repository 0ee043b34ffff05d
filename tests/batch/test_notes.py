import json
from pathlib import Path

from PIL import Image


def test_files_of_one_spec_each_get_their_own_notes_and_checks(cli):
    Path("in").mkdir()
    for name, alpha in (("a", 255), ("b", 7), ("c", 255)):
        Image.new("RGBA", (8, 8), (1, 2, 3, alpha)).save(f"in/{name}.png")
    cli("upsample in --size 4 --format jpg --compression 1 -o out --report report.jsonl")
    lines = sorted(Path("report.jsonl").read_text().splitlines())
    said = [(each["status"], " ".join(each["notes"])) for each in map(json.loads, lines)]
    assert [status for status, _ in said] == ["ok", "failed", "ok"]
    assert all("--compression has no effect" in notes for _, notes in said)
    assert ["all opaque" in notes for _, notes in said] == [True, False, True]


def test_discarded_values_lose_nothing(cli):
    Image.new("RGB", (8, 8)).save("in.png", dpi=(300, 300))
    line = "adaptive-maxpool in.png --size 2 -o"
    assert "resolution" in cli(f"{line} out.npy")[2]
    status, _, said = cli(f"{line} /dev/null")
    assert (status, "resolution" in said) == (0, False)


def test_a_note_names_the_first_file_that_it_is_true_of(cli):
    Path("in").mkdir()
    for name, mode in (("a", "RGB"), ("b", "RGBA")):
        Image.new(mode, (8, 8), "red").save(f"in/{name}.png")
    said = cli("upsample in --size 16 --format jpg -o out").stderr
    assert f"is dropped (first for {Path('in/b.png')})" in said
