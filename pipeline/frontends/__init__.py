"""Front ends, which turn another framework's network into a `Graph`.

library    operator definitions on graph values, in no framework's terms
onnx       reads ONNX models, by a table from ONNX's operators to the library
pytorch    reads the graphs that `torch.compile` captures, by a table from ATen's operators to the library
cached     an ONNX file's optimised graph, through the cache
"""
