"""Image formats. Pixels pass between these modules as frames, height, width and channels.

A format's module in `codecs` offers its `ABILITIES`, `open_picture(stream, options, note)` and
`encode(frames, spec, options, note)`. One that writes in bands offers `create_sink(output, spec,
options)` in place of `encode`. `decoding` and `encoding` hold what all formats have in common.
"""

import logging

# The libraries log their doubts. Without a handler, Python would print them on standard error.
for _library in ("imagecodecs", "tifffile", "PIL"):
    logging.getLogger(_library).addHandler(logging.NullHandler())
