"""Finding the resize that turned one array into another. It starts in `identification`.

A `Candidate` is one resize to try, and a `Trial` finds its error on one pair of arrays, at three
costs: `glance` computes one small box (a probe), `estimate` a few probes, and `measure` the whole
array. `search` gives the costlier checks to ever fewer candidates. For a model's input,
`model_input` first guesses the colour order, the crop or padding (a `Framing`) and the scaling.
"""
