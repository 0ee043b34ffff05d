"""Each library's fastest way to do a job, from an array in memory to a newly allocated result."""

import os
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from cykooz_resizer import (
    FilterType,
    ImageData,
    PixelType,
    ResizeAlg,
    ResizeOptions,
    Resizer,
    ResizerThreadPool,
)
from PIL import Image

import tensortool as tt

CORES = len(os.sched_getaffinity(0))
_floor_pool = ThreadPoolExecutor(CORES)
_rust_pool = ResizerThreadPool(CORES)


def inputs(job):
    random = np.random.default_rng(0)
    if "int" in job.dtype:
        return (random.integers(0, np.iinfo(job.dtype).max + 1, job.shape, job.dtype),)
    if job.operation == "unpool":
        unpooled = random.random((*job.shape[:2], *job.size), job.dtype)
        return tt.adaptive_max_pool(unpooled, job.shape[2:], return_indices=True)
    return (random.random(job.shape).astype(job.dtype),)


def tensortool(job, x, *indices, threads=None):
    where = {"axes": job.axes, "threads": threads}
    if job.operation == "unpool":
        return lambda: tt.max_unpool(x, *indices, output_size=job.size, **where)
    if job.operation.startswith("pool"):
        return lambda: tt.adaptive_max_pool(x, job.size, job.operation != "pool", **where)
    how = {"mode": job.operation, "antialias": job.antialias, "convention": job.convention}
    return lambda: tt.interpolate(x, job.size, **how, **where)


def pytorch(job, x, *indices, threads=CORES):
    torch.set_num_threads(threads)
    x = torch.from_numpy(x)
    if job.channels_last:
        x = x[None].movedim(-1, 1)
    if job.operation == "unpool":
        where = torch.from_numpy(*indices)
        return lambda: F.max_unpool2d(x, where, 2, output_size=job.size)
    if job.operation.startswith("pool"):
        pool = getattr(F, f"adaptive_max_pool{len(job.size)}d")
        return lambda: pool(x, job.size, return_indices=job.operation != "pool")
    how = {"mode": job.operation, "antialias": job.antialias}
    if x.is_floating_point() or (job.dtype == "uint8" and job.operation != "area"):
        return lambda: F.interpolate(x, job.size, **how)
    return lambda: F.interpolate(x.float(), job.size, **how).round_().to(x.dtype)


def opencv(job, x, *_, threads=CORES):
    cv2.setNumThreads(threads)
    flags = {
        "nearest": cv2.INTER_NEAREST,
        "bilinear": cv2.INTER_LINEAR,
        "bicubic": cv2.INTER_CUBIC,
        "area": cv2.INTER_AREA,
    }
    too_many_channels = job.channels_last and job.shape[-1] > 128
    is_flat = len(job.size) == 2 and job.dtype != "float16"
    if job.operation not in flags or job.antialias or too_many_channels or not is_flat:
        return None
    size, flag = job.size[::-1], flags[job.operation]
    if job.channels_last:
        return lambda: cv2.resize(x, size, interpolation=flag)

    def each_plane():
        out = np.empty((len(planes), *job.size), x.dtype)
        for plane, target in zip(planes, out, strict=True):
            cv2.resize(plane, size, target, interpolation=flag)
        return out

    planes = _images(job, x)
    return each_plane


def pillow(job, x, *_):
    filters = {"bilinear": Image.BILINEAR, "bicubic": Image.BICUBIC, "lanczos": Image.LANCZOS}
    if not _is_picture_job(job):
        return None
    # Four channels as CMYK, so that Pillow spends no time on alpha.
    images = [
        Image.frombytes("CMYK", image.shape[1::-1], image.tobytes())
        if image.shape[2:] == (4,)
        else Image.fromarray(image.squeeze())
        for image in _images(job, x)
    ]
    resample = filters.get(job.operation, Image.NEAREST)
    return lambda: [image.resize(job.size[::-1], resample) for image in images]


def fast_image_resize(job, x, *_):
    filters = {
        "bilinear": FilterType.bilinear,
        "bicubic": FilterType.catmull_rom,
        "lanczos": FilterType.lanczos3,
    }
    if not _is_picture_job(job):
        return None
    channels = job.shape[-1] if job.channels_last else 1
    name = {"uint8": "U8", "float32": "F32"}[job.dtype] + (f"x{channels}" if channels > 1 else "")
    pixel = getattr(PixelType, name)
    images = [ImageData(*image.shape[1::-1], pixel, image.tobytes()) for image in _images(job, x)]
    how = ResizeAlg.convolution(filters[job.operation]) if job.antialias else ResizeAlg.nearest()
    resizer, options = Resizer(), ResizeOptions(how, use_alpha=False, thread_pool=_rust_pool)
    return lambda: [resizer.resize(i, ImageData(*job.size[::-1], pixel), options) for i in images]


def floor(job, x, *indices):
    """Read the input once and fill a new output once, on all cores."""
    results = tensortool(job, x, *indices)()
    sizes = [result.nbytes for result in (results if isinstance(results, tuple) else [results])]
    read = np.array_split((indices[0] if indices else x).ravel().view(np.uint8), CORES)

    def touch(source, *targets):
        source.max()
        for target in targets:
            target.fill(1)

    def run():
        written = [np.array_split(np.empty(size, np.uint8), CORES) for size in sizes]
        list(_floor_pool.map(touch, read, *written))

    return run


def _is_picture_job(job):
    """Pillow and fast_image_resize always antialias, and have no float64."""
    has_type = job.dtype == "uint8" or (job.dtype == "float32" and not job.channels_last)
    return has_type and (job.antialias or job.operation == "nearest")


def _images(job, x):
    return [x] if job.channels_last else x.reshape(-1, *x.shape[-2:])


PEERS = {"torch": pytorch, "OpenCV": opencv, "Pillow": pillow, "Rust": fast_image_resize}
