"""TIFF pictures and stacks of any size and depth, through tifffile.

`reading` finds the array that the `pages` of a `series` make up, `describing` adds what their tags
say, and `sources` decodes it. `writing` chooses the tags of one of the `flavors` and the layout,
and `sinks` fills a large file. `geo`, `microscopy` and `channels` translate tags both ways.
`damage` finds what tifffile passes over, and `unread` what replacing the file would lose.
"""

from tensortool.formats.tiff.read import open_picture
from tensortool.formats.tiff.write import ABILITIES, create_exact_sink, create_sink

__all__ = ["ABILITIES", "create_exact_sink", "create_sink", "open_picture"]
