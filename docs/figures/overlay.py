"""Draws docs/images/overlay.png: `python docs/figures/overlay.py`."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).parents[2]
PICTURE = ROOT / "samples" / "picture.png"

panels = [np.asarray(Image.open(PICTURE))]
with tempfile.TemporaryDirectory() as folder:
    np.save(Path(folder, "map.npy"), np.load(ROOT / "samples" / "attention.npy").reshape(14, 14))
    for options in (["--size-from", PICTURE], ["--mode", "bicubic", "--overlay", PICTURE]):
        command = ["tensortool", "upsample", "map.npy", "--colormap", "turbo", "-o", "panel.png"]
        subprocess.run([sys.executable, "-m", *command, *options], cwd=folder, check=True)
        panels.append(np.asarray(Image.open(Path(folder, "panel.png"))))
gap = np.full((len(panels[0]), 8, 3), 255, np.uint8)
figure = np.hstack([panels[0], gap, panels[1], gap, panels[2]])
Image.fromarray(figure).save(ROOT / "docs" / "images" / "overlay.png", optimize=True)
