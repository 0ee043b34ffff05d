"""Kernel factories. Each returns a plain function of integers for `compiler.build`.

A *sample* is one position along a pass's axis, and its *run* is all the elements there, such as a
pixel's channels. A *place* numbers an element within a row, and a *word* is 32 bits.

Long runs take a `sweep`: `pick`, `blend`, `fixed`, `maximum` or `running`. Short ones lie along a
row, where floats are `permuted` into their lanes, and bytes and picks `shuffled`. With more taps,
colour `pixels` are summed one by one, and anything else is swept in transposed `strips`. A few long
rows are `gathered`, or taken as a `signal`. `halving` makes both passes over small integers.
"""
