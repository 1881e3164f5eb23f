"""Measurement on a Dask cluster: the runner, its client connection, and the code that each worker runs."""
