"""Image formats. Pixels pass between these modules as frames, height, width and channels.

A format's module offers `open_picture(stream, options, note)`, `encode(frames, metadata, options,
note)` and its `ABILITIES`. `decoding` and `encoding` hold what all formats have in common.
"""

import logging

# The libraries log their doubts. Without a handler, Python would print them on standard error.
for _library in ("imagecodecs", "tifffile", "PIL"):
    logging.getLogger(_library).addHandler(logging.NullHandler())
