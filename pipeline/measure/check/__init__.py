"""The check of a compiled kernel against the NumPy reference."""
