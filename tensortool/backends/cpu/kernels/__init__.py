"""Kernel factories. Each returns a plain function of integers for `compiler.build`.

A *sample* is one position along a pass's axis, and its *run* is all the elements there, such as a
pixel's channels. A *place* numbers an element within a row, and a *word* is 32 bits.

Long runs take the loop in `sweep`, which `blend`, `fixed` and `maximum` fill in. Short ones lie
along a row, where floats are `permuted` into their lanes, and bytes and picks `shuffled`. Most
other passes are swept in strips that `tiles` has transposed. `halving` makes two passes at once.
"""
