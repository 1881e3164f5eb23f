"""Lowers outputs that may be the same array as an input.

Such an output starts with its input's values, because the runtime copies them if the caller passes two
arrays. A kernel can therefore skip every element that keeps its value. `windows` shortens the loops to the
elements that may change, and `stores` removes the remaining stores of unchanged values.
"""
