"""Draw docs/images/overlay.png: a picture, a coarse map, and the one laid over the other."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).parents[2]
PICTURE = ROOT / "samples" / "picture.png"

# A made-up attention map, with its peaks on the balloon and the sun.
y, x = np.mgrid[:9, :12]
attention = np.exp(-(np.hypot(y - 1.3, x - 3.2) ** 2) / 2) + 0.7 * np.exp(
    -(np.hypot(y - 3.2, x - 7.4) ** 2)
)
panels = [np.asarray(Image.open(PICTURE).convert("RGB"))]
with tempfile.TemporaryDirectory() as folder:
    np.save(Path(folder, "map.npy"), attention)
    for options in (["--size-from", PICTURE], ["--mode", "bicubic", "--overlay", PICTURE]):
        command = ["tensortool", "upsample", "map.npy", "--colormap", "turbo", "-o", "panel.png"]
        subprocess.run([sys.executable, "-m", *command, *options], cwd=folder, check=True)
        panels.append(np.asarray(Image.open(Path(folder, "panel.png"))))
gap = np.full((len(panels[0]), 8, 3), 255, np.uint8)
figure = np.hstack([panels[0], gap, panels[1], gap, panels[2]])
Image.fromarray(figure).save(ROOT / "docs" / "images" / "overlay.png", optimize=True)
