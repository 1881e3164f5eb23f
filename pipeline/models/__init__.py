"""Many workloads at once: suite files, and the layers of an ONNX model."""

from pipeline.models.suite import Entry, Suite, format_suite, load_suite

__all__ = ["Entry", "Suite", "format_suite", "load_suite"]
