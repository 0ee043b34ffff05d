"""Draws docs/images/volumes.png: `python docs/figures/volumes.py`."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import tensortool as tt

DOCS = Path(__file__).parents[1]


def resampled(name, **options):
    return tt.interpolate(tt.load(DOCS.parent / "samples" / name), **options).array


ct = resampled("ct.nii.gz", spacing=1, mode="trilinear")
organs = resampled("organs.nii.gz", spacing=1, mode="trilinear", labels=True)
heights = resampled("dem.tif", spacing=90, mode="average")
pictures = {
    "ct-1mm.nii.gz": (ct[:, 20:140, 60].T, "gray"),
    "organs-1mm.nii.gz": (organs[:, 20:140, 60].T, "magma"),
    "dem-90m.tif, with its holes in white": (np.ma.masked_equal(heights, -32768), "viridis"),
}
figure, panels = plt.subplots(1, 3, figsize=(9.6, 2.7), layout="constrained")
for axes, (title, (values, colors)) in zip(panels, pictures.items(), strict=True):
    axes.imshow(values, cmap=colors, interpolation="nearest")
    axes.set_title(title, fontsize=10)
    axes.set_axis_off()
figure.savefig(DOCS / "images" / "volumes.png", dpi=100)
