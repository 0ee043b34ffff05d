"""Draws docs/images/modes.png: `python docs/figures/modes.py`."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image

import tensortool as tt

DOCS = Path(__file__).parents[1]


def show(axes, picture, title, **style):
    axes.imshow(picture, interpolation="nearest", **style)
    axes.set_title(title, fontsize=10)
    axes.set_axis_off()


def label(axes, numbers, is_dark):
    for (row, column), number in np.ndenumerate(numbers):
        color = "white" if is_dark[row, column] else "black"
        axes.text(column, row, number, ha="center", va="center", color=color, fontsize=9)


def main():
    figure, panels = plt.subplots(2, 4, figsize=(8.8, 4.9), layout="constrained")
    picture = np.asarray(Image.open(DOCS.parent / "samples" / "picture.png"))
    balloon = tt.interpolate(picture[18:90, 64:136], 20, mode="area", axes=(0, 1))
    for axes, mode in zip(panels[0], ("nearest", "bilinear", "bicubic", "lanczos"), strict=True):
        show(axes, tt.interpolate(balloon, 240, mode=mode, axes=(0, 1)), f"upsample --mode {mode}")

    x = np.random.default_rng(4).integers(1, 100, (6, 6))
    pooled, indices = tt.adaptive_max_pool(x, 3, return_indices=True)
    restored = tt.max_unpool(pooled, indices, output_size=x.shape)
    steps = {
        "input": (x, x),
        "adaptive-maxpool --size 3,3": (pooled, pooled),
        "its --indices": (np.zeros_like(pooled), indices),
        "max-unpool --size 6,6": (restored, restored),
    }
    for axes, (title, (shades, numbers)) in zip(panels[1], steps.items(), strict=True):
        show(axes, shades, title, cmap="BuPu", vmin=-5, vmax=110)
        label(axes, numbers, shades > 55)
    figure.savefig(DOCS / "images" / "modes.png", dpi=100)


if __name__ == "__main__":
    main()
