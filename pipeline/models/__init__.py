"""Collections of workloads: suite files, and the layers extracted from an ONNX model."""

from pipeline.models.suite import Suite, SuiteEntry, format_suite, load_suite

__all__ = ["Suite", "SuiteEntry", "format_suite", "load_suite"]
