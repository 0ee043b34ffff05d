"""Finding the resize that turned one array into another.

A `Candidate` is one resize, and a `Trial` measures candidates on one pair of arrays, with rising
care: a glance is one small box, an estimate a few such probes, and a measurement the whole array.
`search` spends that care on ever fewer candidates. For a model's input, `model_input` first guesses
the colours, the crop or padding (a `Framing`) and the scaling.
"""
