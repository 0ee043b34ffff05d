"""Draws docs/images/conventions.png: `python docs/figures/conventions.py`."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import tensortool as tt

CONVENTIONS = {"torch": "#0072b2", "pillow": "#d55e00", "opencv": "#009e73", "onnx": "#cc79a7"}
SAMPLE_COLOR = "#999999"


def centres(length, span):
    return (np.arange(length) + 0.5) * span / length


def draw_nearest(axes, convention, color):
    picked = tt.interpolate(np.arange(8), 6, convention=convention)
    axes.plot(centres(8, 8), np.ones(8), "o", color=SAMPLE_COLOR, markersize=5)
    axes.plot([picked + 0.5, centres(6, 8)], [[1] * 6, [0] * 6], "o-", color=color, markersize=5)
    axes.set(xticks=centres(8, 8), xticklabels=range(8), ylim=(-0.3, 1.3))
    axes.set(yticks=[0, 1], yticklabels=["output", "input"])


def draw_weights(axes, convention, color):
    weights = tt.interpolate(np.eye(12), 3, mode="linear", axes=0, convention=convention)[1]
    axes.bar(range(12), weights, color=color)
    axes.set(xticks=range(0, 12, 2), yticks=[0, 0.25, 0.5])


def draw_area(axes, convention, color):
    if convention == "onnx":
        axes.text(0.5, 0.5, "no such mode", horizontalalignment="center", transform=axes.transAxes)
        axes.set_axis_off()
        return
    weights = tt.interpolate(np.eye(11), 3, mode="area", axes=0, convention=convention)[1]
    axes.bar(range(11), weights, color=color)
    axes.set(xticks=range(0, 11, 2), yticks=[0, 0.25])


def draw_edge(axes, convention, color):
    step = np.array([0.0, 1, 1, 1])
    curve = tt.interpolate(step, 200, mode="cubic", convention=convention)
    axes.hlines([0, 1], 0, 4, color="#dddddd", linewidth=1)
    axes.plot(centres(200, 4), curve, color=color)
    axes.plot(centres(4, 4), step, "o", color=SAMPLE_COLOR, markersize=5)
    summary = f"from {curve.min():.3f}\nto {curve.max():.3f}"
    axes.text(3.9, 0.08, summary, horizontalalignment="right")
    axes.set(xticks=centres(4, 4), xticklabels=range(4), yticks=[0, 1])


def draw_rings(axes, convention, color):
    y, x = np.mgrid[-1:1:300j, -2:2:600j]
    rings = 0.5 + 0.5 * np.cos(70 * (x**2 + y**2))
    small = tt.interpolate(rings, (60, 120), mode="bilinear", convention=convention)
    axes.imshow(small, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


ROWS = {
    "nearest, 8 to 6:\nthe samples picked": draw_nearest,
    "linear, 12 to 3:\nthe weights of the\nmiddle output": draw_weights,
    "area, 11 to 3:\nthe weights of the\nmiddle output": draw_area,
    "cubic, enlarging:\na step at the edge": draw_edge,
    "bilinear, to a fifth:\never finer rings": draw_rings,
}


def main():
    plt.rcParams.update({"font.size": 9, "axes.spines.top": False, "axes.spines.right": False})
    figure, grid = plt.subplots(5, 4, figsize=(10, 6.6), sharey="row", layout="constrained")
    for row, (label, draw) in zip(grid, ROWS.items(), strict=True):
        for axes, (convention, color) in zip(row, CONVENTIONS.items(), strict=True):
            draw(axes, convention, color)
        row[0].set_ylabel(
            label, rotation=0, horizontalalignment="right", verticalalignment="center"
        )
    for axes, (convention, color) in zip(grid[0], CONVENTIONS.items(), strict=True):
        axes.set_title(convention, color=color, fontweight="bold", fontsize=12)
    figure.align_ylabels()
    figure.savefig(Path(__file__).parents[1] / "images" / "conventions.png", dpi=110)


if __name__ == "__main__":
    main()
