"""The jobs that the kernel benchmark times: 18 large, 30 everyday, and more drawn at random."""

import math
from typing import NamedTuple

import numpy as np


class Job(NamedTuple):
    # A mode of `interpolate`, or "pool", "pool+indices" or "unpool".
    operation: str
    dtype: str
    shape: tuple
    size: tuple
    antialias: bool = False
    channels_last: bool = False
    convention: str = "torch"

    @property
    def axes(self):
        end = len(self.shape) - self.channels_last
        return tuple(range(end - len(self.size), end))

    def __str__(self):
        layout = " HWC" if self.channels_last else ""
        shape, size = (",".join(map(str, lengths)) for lengths in (self.shape, self.size))
        antialias = ", antialias" if self.antialias and self.operation != "lanczos" else ""
        convention = "" if self.convention == "torch" else f", {self.convention}"
        return f"{self.dtype}{layout} {self.operation}{antialias} {shape} → {size}{convention}"


def photo(operation, shape, size, antialias=False, convention="torch"):
    return Job(operation, "uint8", shape, size, antialias, True, convention)


TYPICAL = [
    Job("nearest", "float32", (1, 3, 1080, 1920), (2160, 3840)),
    Job("bilinear", "float32", (1, 3, 1080, 1920), (2160, 3840)),
    Job("bicubic", "float32", (1, 3, 720, 1280), (1080, 1920)),
    Job("bilinear", "float32", (4, 21, 64, 64), (512, 512)),
    Job("bilinear", "float32", (8, 256, 32, 32), (64, 64)),
    Job("bicubic", "float32", (1, 3, 2160, 3840), (224, 224), antialias=True),
    Job("area", "float32", (1, 3, 2160, 3840), (500, 900)),
    Job("trilinear", "float32", (1, 1, 128, 128, 128), (256, 256, 256)),
    Job("linear", "float32", (64, 80, 3000), (4096,)),
    photo("bilinear", (1080, 1920, 3), (2160, 3840)),
    photo("bicubic", (1080, 1920, 3), (2160, 3840)),
    photo("bilinear", (3000, 4000, 3), (256, 341), antialias=True),
    photo("lanczos", (3279, 4928, 3), (567, 852), antialias=True),
    Job("pool+indices", "float32", (32, 512, 28, 28), (7, 7)),
    Job("pool+indices", "float32", (1, 3, 2160, 3840), (224, 224)),
    Job("pool", "float32", (64, 2048, 7, 7), (1, 1)),
    Job("pool+indices", "float32", (2, 8, 96, 96, 96), (20, 20, 20)),
    Job("unpool", "float32", (8, 64, 128, 128), (256, 256)),
]


EVERYDAY = [
    photo("bilinear", (1080, 1920, 3), (360, 640)),
    photo("bilinear", (1080, 1920, 3), (360, 640), convention="opencv"),
    photo("bilinear", (480, 640, 3), (224, 224)),
    photo("bilinear", (720, 1280, 3), (384, 640)),
    photo("bilinear", (2160, 3840, 3), (1080, 1920)),
    photo("area", (2160, 3840, 3), (1080, 1920)),
    photo("area", (1080, 1920, 3), (270, 480)),
    photo("area", (3000, 4000, 3), (384, 512)),
    photo("area", (1080, 1920, 3), (384, 640), convention="opencv"),
    photo("bicubic", (1080, 1920, 3), (224, 224)),
    photo("nearest", (1024, 2048, 1), (512, 1024)),
    photo("bilinear", (480, 640, 3), (1080, 1440)),
    photo("bicubic", (32, 32, 3), (224, 224)),
    photo("bilinear", (1080, 1920, 1), (540, 960)),
    Job("area", "uint16", (2048, 2048, 1), (1024, 1024), channels_last=True),
    Job("bilinear", "uint16", (2048, 2048, 1), (1500, 1500), channels_last=True),
    Job("bicubic", "int16", (512, 512, 1), (1024, 1024), channels_last=True),
    Job("bilinear", "float32", (480, 640, 1), (240, 320), channels_last=True),
    Job("bilinear", "float32", (720, 1280, 3), (384, 640), channels_last=True),
    Job("bilinear", "float32", (436, 1024, 2), (384, 768), channels_last=True),
    Job("area", "float32", (1080, 1920, 3), (540, 960), channels_last=True),
    photo("bilinear", (375, 500, 3), (256, 341), antialias=True),
    photo("bicubic", (375, 500, 3), (256, 341), True, "pillow"),
    photo("bicubic", (1200, 1800, 3), (256, 384), True, "pillow"),
    photo("lanczos", (3000, 4000, 3), (768, 1024), True, "pillow"),
    Job("bilinear", "uint8", (1, 3, 375, 500), (224, 224), antialias=True),
    Job("bilinear", "float16", (1, 64, 128, 128), (256, 256)),
    Job("trilinear", "int16", (1, 1, 130, 512, 512), (325, 358, 358)),
    Job("linear", "float32", (1, 1, 4410000), (1600000,)),
    Job("area", "float32", (1, 2, 480000), (1000,)),
]


def like_everyday(seed):
    """Draw the everyday pictures' ratios and filters at other sizes, channel counts and types."""
    random, jobs = np.random.default_rng(seed), []
    for job in filter(lambda job: job.channels_last, EVERYDAY):
        size = tuple(round(n * random.uniform(0.6, 1.2)) for n in job.size)
        plane = (new * n // old for n, old, new in zip(job.shape, job.size, size, strict=False))
        types = ["uint8"] if job.antialias else ["uint8", "uint16", "int16", "float32", "float64"]
        shape, dtype = (*plane, int(random.integers(1, 5))), str(random.choice(types))
        jobs.append(job._replace(shape=shape, size=size, dtype=dtype))
    return jobs


def never_seen(random, count, **options):
    """Draw pictures of 150 to 640 a side, as in a data set, to be given a short side of 256."""
    return [
        photo("bilinear", (*plane, 3), tuple(256 * n // min(plane) for n in plane), **options)
        for plane in random.integers(150, 641, (count, 2)).tolist()
    ]


def drawn(seed):
    """Draw one job of each awkward kind. Another seed gives other sizes, ratios and filters."""
    random = np.random.default_rng(seed)

    def between(low, high):
        return int(random.integers(low, high + 1))

    def plane(low=500, high=1500):
        return between(low, high) | 1, between(low, high) | 1

    def scaled(lengths, *ranges):
        ranges = ranges * (len(lengths) // len(ranges))
        ratios = (math.exp(random.uniform(*np.log(bounds))) for bounds in ranges)
        return tuple(max(round(n * ratio), 1) for n, ratio in zip(lengths, ratios, strict=True))

    def resize(dtype, before, lengths, after, *ranges, mode=None, antialias=False):
        mode = mode or str(random.choice(["bilinear", "bicubic"]))
        shape, size = (*before, *lengths, *after), scaled(lengths, *ranges)
        return Job(mode, dtype, shape, size, antialias, channels_last=bool(after))

    def pool(dtype, shape, size, channels_last=False):
        operation = str(random.choice(["pool", "pool+indices"]))
        return Job(operation, dtype, shape, size, channels_last=channels_last)

    grow, shrink, far = (1.1, 2.4), (0.3, 0.9), (0.06, 0.25)
    volume, pooled, rows = (between(50, 110), *plane(50, 110)), plane(900, 2000), between(50, 99)
    return [
        resize("float32", (1, 3), plane(), (), grow),
        resize("float32", (2, 3), plane(), (), shrink),
        resize("float32", (1, 2), plane(), (), grow, shrink),
        resize("float32", (1, 2), plane(), (), shrink, grow, antialias=True),
        resize("float32", (1, 3), plane(), (), (0.5, 2), mode="nearest"),
        resize("float32", (2, 3), plane(), (), far, mode="area"),
        resize("float64", (1, 2), plane(), (), grow),
        resize("float64", (1, 3), plane(), (), far, antialias=True),
        resize("float32", (between(8, 32), 256), (14, 14), (), (1.2, 2.6)),
        resize("float32", (1, 2), volume, (), (0.6, 1.9), mode="trilinear"),
        resize("float32", (between(4, 16), 80), (between(900, 5000),), (), (0.5, 2), mode="linear"),
        resize("float32", (), plane(), (between(2, 4),), (0.6, 1.8)),
        resize("float32", (), plane(40, 90), (between(200, 600),), grow),
        resize("uint8", (), plane(900, 2000), (1,), grow),
        resize("uint8", (), plane(900, 2000), (2,), grow, shrink),
        resize("uint8", (), plane(1500, 3000), (3,), far),
        resize("uint8", (), plane(1500, 3000), (4,), far, antialias=True),
        resize("uint8", (), plane(900, 2000), (3,), shrink, mode="lanczos", antialias=True),
        resize("uint8", (), plane(900, 2000), (3,), (0.5, 2), mode="nearest"),
        pool("float32", (between(16, 64), 256, 14, 14), (between(2, 7), between(2, 7))),
        pool("float32", (1, 1, *plane(2500, 4000)), (between(1, 2), between(1, 2))),
        pool("float32", (8, 16, rows, between(300, 900)), (rows, between(5, 60))),
        pool("float64", (1, 3, *pooled), scaled(pooled, (0.05, 0.5))),
        pool("float32", (*plane(50, 120), between(200, 600)), plane(5, 20), channels_last=True),
    ]
