"""Pictures in the formats of the extras, for the tests that share them."""

import io
from pathlib import Path

import OpenEXR

DATA = Path(__file__).with_name("data")


def exr(channels, **header):
    file = io.BytesIO()
    OpenEXR.File({"compression": OpenEXR.PIZ_COMPRESSION, **header}, channels).write(file)
    return file.getvalue()
