"""Record what the manual's examples and a table of other jobs do, to check a refactoring.

    python -m tests.replay > before.txt
    python -m tests.replay | diff before.txt -

Each command gets its status, what it said, and a hash of each file that it wrote or changed.
"""

import hashlib
import os
import re
import shutil
import tempfile
from pathlib import Path

from tests.cli.processes import shell

ROOT = Path(__file__).parents[1]
PICTURE = "upsample samples/picture.png"
SUFFIXES = "png jpg webp avif gif bmp ppm jp2 tif ome.tif npz zarr ome.zarr nii.gz"
JOBS = [
    *(f"{PICTURE} --size 31,45 --mode bicubic -o p.{suffix}" for suffix in SUFFIXES.split()),
    *(f"upsample p.{suffix} --size 9,7 -o back.npy" for suffix in SUFFIXES.split()),
    *(f"upsample samples/{name} --scale-factor 0.5 -o o.{suffix}"
      for name in ("mask.png", "dem.tif", "ct.nii.gz", "features.npy")
      for suffix in ("png", "tif", "npy", "zarr", "nii")),
    f"{PICTURE} --short-side 20 --long-side 24 --mode area --output-layout CHW -o o.npy",
    f"{PICTURE} --size-from samples/mask.png --convention pillow --mode lanczos -o o.png",
    f"{PICTURE} --size 4,4,4 -o o.png",
    f"{PICTURE} --spacing 2 -o o.png",
    f"{PICTURE} --size 4 --scale-factor 2 -o o.png",
    "upsample samples/photos -r --size 20 --mode bilinear --draft -o drafts/ --threads 1",
    "upsample samples/dem.tif --spacing 45 --mode bicubic --max-memory 256K -o fine.tif",
    "upsample samples/dem.tif --like fine.tif --mode bilinear --colormap turbo -o o.png",
    "upsample samples/organs.nii.gz --like samples/ct.nii.gz --labels --mode linear -o o.nii",
    "prepare samples/masks -r --labels --size 16 --pad 20 --fill 255 -o o.npy",
    "adaptive-maxpool samples/picture.png --size 3 --peaks o.csv --indices i.tif -o o.png",
    "max-unpool o.png --indices i.tif --size-from samples/picture.png -o o.npy",
]  # fmt: skip


def digests():
    files = filter(Path.is_file, sorted(Path().rglob("*")))
    return {(p.as_posix(), hashlib.sha256(steady(p.read_bytes())).hexdigest()[:12]) for p in files}


def steady(data):
    """Leave out times, random identifiers, and the order in which threads end."""
    data = re.sub(rb'in [\d.]+ s|"seconds": [\d.e-]+|urn:uuid:[-\w]+', b"", data)
    return b"".join(sorted(data.splitlines(True))) if data.startswith(b'{"input"') else data


def record(commands):
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(ROOT / "samples", Path(folder, "samples"))
        os.chdir(folder)
        before = digests()
        for command in commands:
            result, after = shell(command), digests()
            print(f"$ {command.strip()}\nstatus {result.returncode}")
            print(steady(result.stderr).decode(), end="")
            print("stdout", hashlib.sha256(result.stdout).hexdigest()[:12])
            print(*map(" ".join, sorted(after - before)), sep="\n")
            before = after
        os.chdir(ROOT)


def examples(page):
    blocks = re.findall(r"```(?:sh\n|console\n\$ )(.*?)```", page.read_text("utf-8"), re.DOTALL)
    for block in blocks:
        commands = re.findall(r"^(?:.*[|\\]\n)*.*", block, re.MULTILINE)
        yield from (c for c in commands if re.match(r"tensortool|find|cat|python |mkdir|cp ", c))


if __name__ == "__main__":
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        if page.stem not in ("commands", "install"):  # theirs are not for the samples
            record(examples(page))
    record(f"tensortool {job}" for job in JOBS)
