"""Draws docs/images/why.png: `python docs/figures/why.py`."""

import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image, ImageDraw, ImageFont

import tensortool as tt

DOCS = Path(__file__).parents[1]
SIZE = (84, 126)
LINES = ["Settings", "Language: English", "Notifications: weekly", "Storage: 118 of 256 GB"]


def screenshot():
    image = Image.new("RGB", (315, 210), "white")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, 315, 46), "#28527a")
    for row, text in enumerate(LINES):
        color = "black" if row else "white"
        draw.text((14, 10 + 51 * row), text, color, ImageFont.load_default(25))
        draw.line((14, 97 + 51 * row, 300, 97 + 51 * row), "gray")
    return np.asarray(image)


def logo():
    """Thin orange rings. As in most files, what is transparent is black."""
    y, x = np.mgrid[-1:1:560j, -1.5:1.5:840j]
    radius = np.hypot(x, y)
    alpha = np.clip(6 * np.sin(48 * radius**1.5), 0, 1) * (radius < 0.92)
    return np.dstack([(alpha > 0)[..., None] * [245, 130, 20], 255 * alpha]).astype(np.uint8)


def mask():
    """Three classes, with the stray pixels of a model's prediction."""
    image = Image.new("L", (630, 420))
    draw = ImageDraw.Draw(image)
    draw.ellipse((50, 60, 330, 330), 1)
    draw.polygon([(390, 40), (600, 110), (560, 380), (360, 300)], 2)
    labels = np.array(image)
    specks = np.random.default_rng(0).random(labels.shape) < 0.04
    labels[specks] = (labels[specks] + 1) % 3
    return labels


def main():
    warnings.simplefilter("ignore")
    figure, panels = plt.subplots(2, 3, figsize=(9, 4.5), layout="constrained")
    inputs = {"screenshot": screenshot(), "logo": logo(), "noisy mask": mask()}
    for column, (name, pixels) in zip(panels.T, inputs.items(), strict=True):
        results = {
            "nearest": tt.interpolate(pixels, SIZE, axes=(0, 1)),
            "resize": tt.resize(pixels, SIZE),
        }
        for axes, (way, result) in zip(column, results.items(), strict=True):
            axes.imshow(result, interpolation="nearest", cmap="Set2", vmin=0, vmax=7)
            axes.set(title=f"{name}: {way}", xticks=[], yticks=[])
    figure.savefig(DOCS / "images" / "why.png", dpi=100)


if __name__ == "__main__":
    main()
