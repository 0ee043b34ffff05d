"""Running steps band by band, in a bounded amount of memory. A band is one box of the result.

`segments` builds a chain of `readers` from a pipeline, `cutting` chooses the bands, and `runner`
makes them on several threads.
"""
