"""TIFF pictures and stacks of any size and depth, through tifffile.

`reading` finds the array that the `pages` make up, and `sources` decodes it. `writing` chooses the
tags and the layout, and `sinks` fills a large file.
"""

from tensortool.formats.images.codecs.tiff.reading import open_picture
from tensortool.formats.images.codecs.tiff.writing import ABILITIES, create_exact_sink, create_sink

__all__ = ["ABILITIES", "create_exact_sink", "create_sink", "open_picture"]
