"""Tilewright: a declarative autotuner for tensor kernels."""
