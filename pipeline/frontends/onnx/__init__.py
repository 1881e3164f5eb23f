"""Reads an ONNX model into a `Graph`. This package needs `onnx`, which is optional.

files       loads a model and its tensors, and explains a damaged file
sizes       gives the inputs' symbolic dimensions their sizes
importer    converts the nodes in order, and collects those that cannot be compiled
convert     converts one node, with the help of ONNX's schemas in `functions`
inference   stands in for the results of a node that cannot be compiled
table       what a converter is; the converters are in `operators/`
"""

from pipeline.frontends.onnx.files import model_files
from pipeline.frontends.onnx.importer import UncompilableModel, import_model

__all__ = ["UncompilableModel", "import_model", "model_files"]
