"""Image formats. Pixels pass between these modules as frames, height, width and channels.

A format's module in `codecs` offers its `ABILITIES`, `open_picture(stream, options, note)` and
`encode(frames, spec, options, note)`. One that writes in bands offers `create_sink(output, spec,
options)` in place of `encode`. `decoding` and `encoding` hold what all formats have in common.
"""
