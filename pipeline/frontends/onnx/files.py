"""Loads an ONNX model and its tensors. External data is mapped into memory, and read only when it is used."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import checker, external_data_helper, inliner, numpy_helper

from pipeline.base.errors import ConfigError, UserError, suggestion
from pipeline.graph import Array

# The types that pack several elements into a byte, each with its width in bits and whether it is signed.
PACKED = {"int4": (4, True), "uint4": (4, False), "int2": (2, True), "uint2": (2, False)}


@dataclass(frozen=True)
class ModelFile:
    """A loaded ONNX model, with its local functions inlined. `path` is None if it was given in memory."""

    model: Any
    path: Path | None
    _mappings: dict[Path, Array] = field(default_factory=dict)  # one for each file of external data

    def __str__(self) -> str:
        return str(self.path or f"The model '{self.model.graph.name}'")

    def damaged(self, reason: object) -> ConfigError:
        return _damaged(self, reason)

    @contextmanager
    def explaining_defects(self) -> Iterator[None]:
        """Report an unexpected error in the `with` block as a damaged file, if the model is invalid."""
        try:
            yield
        except UserError:
            raise
        except Exception:
            if defect := _find_defect(self.model):
                raise self.damaged(defect) from None
            raise

    def dtype(self, element_type: int) -> str:
        """Return NumPy's name for one of ONNX's types."""
        if element_type == onnx.TensorProto.STRING:
            return "string"
        try:
            return str(onnx.helper.tensor_dtype_to_np_dtype(element_type).name)
        except KeyError:
            return f"number {element_type}"

    def array(self, tensor: Any) -> Array:
        """Return a `TensorProto`'s elements. For a sub-byte type such as int4, return its packed bytes."""
        dtype, shape = self.dtype(tensor.data_type), tuple(tensor.dims)
        if dtype.startswith("number") or min(shape, default=0) < 0:
            raise self.damaged(f"the tensor '{tensor.name}' has an invalid type or shape")
        if dtype in PACKED:
            dtype, shape = "uint8", (math.ceil(math.prod(shape) * PACKED[dtype][0] / 8),)
        try:
            if external_data_helper.uses_external_data(tensor):
                return self._mapped(tensor, dtype, shape)
            if self.dtype(tensor.data_type) not in PACKED:
                return np.asarray(numpy_helper.to_array(tensor))
            return np.frombuffer(tensor.raw_data or np.array(tensor.int32_data).astype(dtype), dtype).reshape(
                shape
            )
        except ConfigError:
            raise
        except OSError as error:
            raise _unreadable(error) from None
        except (TypeError, ValueError) as error:
            raise self.damaged(f"the data of '{tensor.name}' does not fit its shape: {error}") from None

    def data_file(self, tensor: Any) -> Path:
        location = Path({entry.key: entry.value for entry in tensor.external_data}.get("location", ""))
        if self.path is None:
            raise ConfigError(
                f"{self} has external data that is not loaded. Pass the path of its file instead."
            )
        if location.is_absolute() or ".." in location.parts:
            raise self.damaged(f"the data of '{tensor.name}' is outside the model's folder, at {location}")
        if not (file := self.path.parent / location).is_file():
            raise self.damaged(f"its external data file {file} is missing")
        return file

    def _mapped(self, tensor: Any, dtype: str, shape: tuple[int, ...]) -> Array:
        """Map a tensor's external data into memory.

        ONNX's own reader would copy the data, and it refuses the links that model hubs' caches use.
        """
        file, info = self.data_file(tensor), external_data_helper.ExternalDataInfo(tensor)
        offset, length = info.offset or 0, math.prod(shape) * np.dtype(dtype).itemsize
        if file.stat().st_size < offset + max(length, info.length or 0):
            raise self.damaged(f"its external data file {file} is cut short")
        if info.length and info.length < length:
            raise ValueError(f"it has {info.length} bytes, not {length}")
        if length == 0:
            return np.empty(shape, dtype)
        if file not in self._mappings:
            self._mappings[file] = np.asarray(np.memmap(file, mode="r"))
        return self._mappings[file][offset : offset + length].view(dtype).reshape(shape)


def load(model: Any, key: str = "network") -> ModelFile:
    """Load an ONNX model from a path or a `ModelProto`. `key` is the config key to name in errors."""
    path = None if isinstance(model, onnx.ModelProto) else Path(model)
    if path and not path.is_file():
        nearby = [str(other) for other in sorted(path.parent.glob("*.onnx"))]
        found = "this is a folder. Name an ONNX file." if path.is_dir() else "no such file."
        raise ConfigError(f"{key}={path}: {found}{suggestion(path, nearby)}")
    try:
        model = onnx.load(path, "protobuf", load_external_data=False) if path else model
        model = inliner.inline_local_functions(model) if model.functions else model
    except OSError as error:
        raise _unreadable(error) from None
    except Exception as error:  # Only library calls are guarded, and their errors share no base class.
        raise _damaged(ModelFile(model, path), error) from None
    file = ModelFile(model, path)
    if not (model.graph.output and model.opset_import):
        raise file.damaged("it has no graph, or no operator set")
    return file


def model_files(path: str | Path) -> list[Path]:
    """Return the model's file and those of its external data."""
    file = load(path)
    attributes = [attribute.t for node in file.model.graph.node for attribute in node.attribute]
    external = filter(external_data_helper.uses_external_data, (*file.model.graph.initializer, *attributes))
    return [Path(path), *dict.fromkeys(map(file.data_file, external))]


def _find_defect(model: Any) -> str | None:
    """Return the first problem in the model's names, types and nodes, if there is any.

    `check_model` would also reject what the importer accepts, such as unsorted nodes or a newer opset.
    """
    graph, context = model.graph, checker.C.CheckerContext()
    values = (*graph.input, *graph.value_info, *graph.output)
    texts = [each.name for each in (graph, *values, *graph.initializer)] + [
        each.domain for each in model.opset_import
    ]
    texts += [dim.dim_param for value in values for dim in value.type.tensor_type.shape.dim]
    for node in graph.node:
        texts += [
            node.name,
            node.op_type,
            node.domain,
            *node.input,
            *node.output,
            *(a.name for a in node.attribute),
        ]
    if not all(isinstance(text, str) for text in texts):
        return "one of its names is not UTF-8"
    try:
        context.ir_version = min(model.ir_version, onnx.IR_VERSION)
        context.opset_imports = {each.domain: each.version for each in model.opset_import}
        for node in graph.node:
            is_plain = not any(each.HasField("g") or each.HasField("t") for each in node.attribute)
            if is_plain and onnx.defs.has(node.op_type, node.domain):
                checker.check_node(node, context)
    except Exception as error:  # Only library calls are guarded, and their errors share no base class.
        return f"{type(error).__name__}: {error}"
    return None


def _unreadable(error: OSError) -> ConfigError:
    return ConfigError(f"{error.filename}: cannot be read: {error.strerror or error}.")


def _damaged(file: ModelFile, reason: object) -> ConfigError:
    text = " ".join(str(reason).split()).rstrip(".")
    if file.path is None:
        return ConfigError(f"{file} is damaged: {text:.300}.")
    with file.path.open("rb") as stream:
        if stream.read(24) == b"version https://git-lfs.":
            return ConfigError(f"{file}: this is a Git LFS pointer, not the model. Run 'git lfs pull'.")
    return ConfigError(
        f"{file}: the file is damaged or not an ONNX model: {text:.300}. Export or download it again."
    )
