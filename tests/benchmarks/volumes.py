"""Time a CT's way to 1 mm voxels against a SimpleITK script, as whole commands.

python -m tests.benchmarks.volumes [--short] [--repeats N] [--suffix .nii|.nii.gz] [--folder DIR]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nibabel
import numpy as np

SPACING = (0.7, 0.7, 2.5)
# The least speed-up that is wanted. Deflate sets the pace of the second.
TARGETS = {".nii": 3, ".nii.gz": 1.5}
SIMPLE_ITK = """
import sys
import SimpleITK as sitk

image = sitk.ReadImage(sys.argv[1])
size = [round(n * spacing) for n, spacing in zip(image.GetSize(), image.GetSpacing())]
first = [(1 / spacing - 1) / 2 for spacing in image.GetSpacing()]
origin = image.TransformContinuousIndexToPhysicalPoint(first)
result = sitk.Resample(
    image, size, sitk.Transform(), sitk.sitkLinear, origin, (1, 1, 1), image.GetDirection()
)
sitk.WriteImage(result, sys.argv[2])
"""


def make_scan(path, shape):
    """A noisy body in noisy air, and a constant outside the scanner's circle, as in a real CT."""
    radius = np.hypot(*np.meshgrid(*(np.linspace(-1, 1, n) for n in shape[:2])))
    noise = np.random.default_rng(0).integers(-20, 20, shape[::-1], np.int16)
    values = np.where(radius < 0.7, 40, -1000).astype(np.int16) + noise * (radius < 1)
    nibabel.Nifti1Image(values.T, np.diag([*SPACING, 1])).to_filename(path)


def seconds(command):
    started = time.perf_counter()
    subprocess.run([sys.executable, *map(str, command)], check=True)
    return time.perf_counter() - started


def compare(folder, suffix, shape, repeats):
    scan = folder / f"ct-{shape[2]}{suffix}"
    ours, theirs = folder / f"ours{suffix}", folder / f"theirs{suffix}"
    if not scan.exists():
        make_scan(scan, shape)
    options = ["--spacing", "1", "--mode", "trilinear", "--overwrite", "--quiet", "-o", ours]
    commands = ["-m", "tensortool", "upsample", scan, *options], ["-c", SIMPLE_ITK, scan, theirs]
    seconds(commands[0])  # compiles the kernels, and brings the file into memory
    mine, other = np.min([list(map(seconds, commands)) for _ in range(repeats)], axis=0)
    a, b = map(nibabel.load, (ours, theirs))
    np.testing.assert_allclose(a.affine, b.affine, atol=1e-4)
    # SimpleITK cuts off the fraction that we round.
    np.testing.assert_allclose(a.dataobj[..., 10], b.dataobj[..., 10], atol=1)
    sizes = " and ".join(f"{path.stat().st_size / 1e6:.0f}" for path in (ours, theirs))
    print(
        f"{suffix:8} tensortool {mine:.2f} s, SimpleITK {other:.2f} s: {other / mine:.1f}x "
        f"(target {TARGETS[suffix]}x); outputs of {sizes} MB"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="30 slices instead of 300")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--suffix", choices=TARGETS)
    parser.add_argument("--folder", help="where to keep the scans between runs")
    given = parser.parse_args()
    shape = (512, 512, 30 if given.short else 300)
    with tempfile.TemporaryDirectory() as temporary:
        for suffix in [given.suffix] if given.suffix else TARGETS:
            compare(Path(given.folder or temporary), suffix, shape, given.repeats)


if __name__ == "__main__":
    main()
