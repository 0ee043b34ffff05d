"""`prepare` beside what it replaces: a PyTorch DataLoader script, and Pillow with PyTorch.

Run `python -m tests.benchmarks.prepare`, with `--short` for a tenth of the files and one round.
"""

import argparse
import functools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SAMPLE = Path(__file__).parents[2] / "samples" / "picture.png"

# What torchvision's Resize(256), CenterCrop(224), ToTensor and Normalize do to a Pillow image.
TRANSFORM = f"""
import numpy as np, torch
from PIL import Image
MEAN, STD = torch.tensor({MEAN})[:, None, None], torch.tensor({STD})[:, None, None]

def transform(image):
    width, height = (256 * side // min(image.size) for side in image.size)
    left, top = round((width - 224) / 2), round((height - 224) / 2)
    image = image.resize((width, height), Image.Resampling.BILINEAR)
    x = torch.from_numpy(np.array(image.crop((left, top, left + 224, top + 224))))
    return x.permute(2, 0, 1).contiguous().float().div(255).sub_(MEAN).div_(STD)
"""
LOADER = f"""{TRANSFORM}
import glob

class Pictures(torch.utils.data.Dataset):
    paths = sorted(glob.glob("in/*.jpg"))
    def __len__(self):
        return len(self.paths)
    def __getitem__(self, index):
        return transform(Image.open(self.paths[index]).convert("RGB"))

loader = torch.utils.data.DataLoader(Pictures(), batch_size=64, num_workers=2)
np.save("theirs.npy", torch.cat(list(loader)).numpy())
"""


def write_photographs(folder, count):
    """Write grainy crops of one scene, from 280 to 600 a side."""
    random = np.random.default_rng(0)
    scene = np.asarray(Image.open(SAMPLE).convert("RGB").resize((900, 900)))
    scene = (scene + random.normal(0, 6, scene.shape)).clip(0, 255).astype(np.uint8)
    folder.mkdir()
    for number in range(count):
        (height, width), (top, left) = random.integers(280, 601, 2), random.integers(0, 300, 2)
        part = scene[top : top + height, left : left + width]
        Image.fromarray(part).save(folder / f"{number:05}.jpg", quality=85)


def time_command(arguments, folder, output):
    (folder / output).unlink(missing_ok=True)
    started = time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=folder, check=True)
    return time.perf_counter() - started


def batch(count, rounds):
    ours = (
        "-m tensortool prepare in -q --short-side 256 --crop 224 --convention pillow --threads 2 "
        f"--mean {','.join(map(str, MEAN))} --std {','.join(map(str, STD))} -o ours.npy"
    ).split()
    with tempfile.TemporaryDirectory() as name:
        write_photographs((folder := Path(name)) / "in", count)
        time_command(ours, folder, "ours.npy")  # fills the kernel cache
        times = [
            (
                time_command(ours, folder, "ours.npy"),
                time_command(["-c", LOADER], folder, "theirs.npy"),
            )
            for _ in range(rounds)
        ]
        results = (np.load(folder / f"{who}.npy", mmap_mode="r") for who in ("ours", "theirs"))
        assert all(np.array_equal(*rows) for rows in zip(*results, strict=True))
    show(f"{count:,} JPEGs to one batch", *np.min(times, axis=0), "s", target=4)


def one_picture(convention):
    """Time pictures of about 500 x 375, each of a shape that has not been seen."""
    import tensortool as tt

    exec(TRANSFORM, script := {})
    script["torch"].set_num_threads(1)
    random = np.random.default_rng(0)
    options = {"short_side": 256, "crop": 224, "mean": MEAN, "std": STD, "threads": 1}
    arrays = [random.integers(0, 256, (375 + n, 500 - n, 3), np.uint8) for n in range(-40, 41)]
    ours = median_ms(functools.partial(tt.prepare, convention=convention, **options), arrays)
    theirs = median_ms(script["transform"], map(Image.fromarray, arrays))
    show(f"one decoded picture, {convention}", ours, theirs, "ms", target=2)


def median_ms(function, pictures):
    times = []
    for picture in list(pictures):
        started = time.thread_time()
        function(picture)
        times.append(time.thread_time() - started)
    return 1000 * np.median(times)


def show(job, ours, theirs, unit, target):
    print(f"{job}: {ours:.2f} against {theirs:.2f} {unit}, {theirs / ours:.1f}x (target {target}x)")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    for convention in ("torch", "pillow"):
        one_picture(convention)
    batch(*((200, 1) if given.short else (2000, given.rounds)))
