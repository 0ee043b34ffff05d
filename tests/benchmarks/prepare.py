"""`prepare` in a running program, beside a PyTorch DataLoader, TurboLoader, and Pillow.

Run `python -m tests.benchmarks.prepare`, with `--short` for a tenth of the files and one round.
Imports and a first epoch are not timed.
"""

import argparse
import functools
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import turboloader
from PIL import Image

import tensortool as tt
from tests.benchmarks.timing import best_times

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MEANS, DEVIATIONS = (torch.tensor(each)[:, None, None] for each in (MEAN, STD))
SAMPLE = Path(__file__).parents[2] / "samples" / "picture.png"
BATCH, WORKERS = 64, 2


def transform(image):
    """Do what torchvision's Resize(256), CenterCrop(224), ToTensor and Normalize do."""
    width, height = (256 * side // min(image.size) for side in image.size)
    left, top = round((width - 224) / 2), round((height - 224) / 2)
    image = image.resize((width, height), Image.Resampling.BILINEAR)
    x = torch.from_numpy(np.array(image.crop((left, top, left + 224, top + 224))))
    return x.permute(2, 0, 1).contiguous().float().div(255).sub_(MEANS).div_(DEVIATIONS)


class Pictures(torch.utils.data.Dataset):
    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return transform(Image.open(self.paths[index]).convert("RGB"))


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


def batches(paths, **options):
    for start in range(0, len(paths), BATCH):
        yield tt.prepare(
            paths[start : start + BATCH], mean=MEAN, std=STD, threads=WORKERS, **options
        )


def race(job, ours, rival, theirs, count, rounds, tolerance):
    """Check that both make the same batches, on average to within `tolerance`, and time epochs."""
    for mine, other in zip(ours(), theirs(), strict=True):
        assert np.abs(mine - np.asarray(other)).mean() <= tolerance
    epochs = {each: lambda each=each: sum(map(len, each())) for each in (ours, theirs)}
    mine, other = (count / seconds for seconds in best_times(epochs, rounds).values())
    print(f"{job}: {mine:,.0f} a second, against {other:,.0f} for {rival}, {mine / other:.2f}x")


def loops(folder, count, rounds):
    write_photographs(folder / "in", count)
    paths = sorted((folder / "in").iterdir())
    loader = torch.utils.data.DataLoader(
        Pictures(paths), BATCH, num_workers=WORKERS, persistent_workers=True
    )
    ours = functools.partial(batches, paths, short_side=256, crop=224, convention="pillow")
    race("JPEGs to 256, cropped to 224", ours, "a DataLoader", loader.__iter__, count, rounds, 0)

    # It reads only an archive, and has no short side.
    with tarfile.open(folder / "in.tar", "w") as archive:
        for path in paths:
            archive.add(path, path.name)
    turbo = turboloader.DataLoader(
        str(folder / "in.tar"),
        BATCH,
        WORKERS,
        transform=turboloader.ImageNetNormalize(),
        image_size=224,
        output_format="numpy_chw",
        antialias=True,
    )

    def theirs():
        return (images for images, _ in turbo)

    ours = functools.partial(batches, paths, size=(224, 224))
    race("JPEGs to 224 x 224, antialiased", ours, "TurboLoader", theirs, count, rounds, 0.02)


def one_picture(convention):
    """Time pictures of about 500 x 375, each of a shape that has not been seen."""
    random = np.random.default_rng(0)
    options = {"short_side": 256, "crop": 224, "mean": MEAN, "std": STD, "threads": 1}
    arrays = [random.integers(0, 256, (375 + n, 500 - n, 3), np.uint8) for n in range(-40, 41)]
    ours = median_ms(functools.partial(tt.prepare, convention=convention, **options), arrays)
    theirs = median_ms(transform, map(Image.fromarray, arrays))
    times = f"{ours:.2f} ms, against {theirs:.2f} for Pillow"
    print(f"One decoded picture, {convention}: {times}, {theirs / ours:.2f}x")


def median_ms(function, pictures):
    times = []
    for picture in list(pictures):
        started = time.thread_time()
        function(picture)
        times.append(time.thread_time() - started)
    return 1000 * np.median(times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    torch.set_num_threads(1)
    for convention in ("torch", "pillow"):
        one_picture(convention)
    with tempfile.TemporaryDirectory() as name:
        loops(Path(name), *((150, 1) if given.short else (1500, given.rounds)))
