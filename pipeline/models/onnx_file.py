"""Loads an ONNX file. Large weights in external data files are never read, since only their shapes matter."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
from onnx import checker, external_data_helper, inliner, numpy_helper

from pipeline.base.errors import ConfigError, suggestion

MAX_LOADED_ELEMENTS = 1 << 12  # a larger tensor cannot be a shape or a scalar, so its value is not needed


def read_model(path: Path, dims: Mapping[str, int]) -> Any:
    """Return the model, with its functions inlined and the symbolic dimensions of its inputs set."""
    if not path.is_file():
        nearby = [str(other) for other in sorted(path.parent.glob("*.onnx"))]
        found = "this is a folder. Name an ONNX file." if path.is_dir() else "no such file."
        raise ConfigError(f"model={path}: {found}{suggestion(path, nearby)}")
    try:
        model = onnx.load(path, "protobuf", load_external_data=False)
        model = inliner.inline_local_functions(model) if model.functions else model
    except OSError as error:
        raise _unreadable(path, error) from None
    except Exception as error:  # only library calls are guarded, and their errors share no base class
        raise damaged(path, error) from None
    if not (model.graph.node and model.graph.output and model.opset_import):
        raise damaged(path, "it has no graph, or no operator set")
    try:
        for tensor in filter(external_data_helper.uses_external_data, model.graph.initializer):
            _load_external_data(tensor, path)
    except OSError as error:
        raise _unreadable(path, error) from None
    _set_dimensions(model.graph, dims, path)
    return model


def find_defect(model: Any) -> str | None:
    """Return the first problem that ONNX's own checks find in the model's tensors and nodes, if any.

    `check_model` would also reject what the importer accepts, such as unsorted nodes or a newer opset.
    """
    context = checker.C.CheckerContext()
    context.ir_version = min(model.ir_version, onnx.IR_VERSION)
    context.opset_imports = {each.domain: each.version for each in model.opset_import}
    try:
        for value in (*model.graph.input, *model.graph.value_info, *model.graph.output):
            if element := value.type.tensor_type.elem_type:
                onnx.helper.tensor_dtype_to_np_dtype(element)
        for tensor in model.graph.initializer:
            onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
            if math.prod(tensor.dims) <= MAX_LOADED_ELEMENTS:
                numpy_helper.to_array(tensor)
        for node in model.graph.node:
            has_subgraph = any(attribute.HasField("g") for attribute in node.attribute)
            if not has_subgraph and (node.domain or onnx.defs.has(node.op_type)):
                checker.check_node(node, context)
    except Exception as error:  # only library calls are guarded, and their errors share no base class
        return f"{type(error).__name__}: {error}"
    return None


def _unreadable(path: Path, error: OSError) -> ConfigError:
    return ConfigError(f"{error.filename or path}: cannot be read: {error.strerror or error}.")


def damaged(path: Path, reason: object) -> ConfigError:
    with path.open("rb") as file:
        if file.read(24) == b"version https://git-lfs.":
            return ConfigError(f"{path}: this is a Git LFS pointer, not the model. Run 'git lfs pull'.")
    text = " ".join(str(reason).split()).rstrip(".")
    return ConfigError(
        f"{path}: the file is damaged or not an ONNX model: {text:.300}. Export or download it again."
    )


def _load_external_data(tensor: Any, path: Path) -> None:
    """Check that a tensor's external data exists, and read the data if the tensor is small."""
    try:
        info = external_data_helper.ExternalDataInfo(tensor)
        itemsize = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(path, f"the tensor '{tensor.name}' has an invalid type or location: {error}") from None
    if Path(info.location).is_absolute() or ".." in Path(info.location).parts:
        raise damaged(path, f"the data of '{tensor.name}' is outside the model's folder, at {info.location}")
    file, offset = path.parent / info.location, info.offset or 0
    if not file.is_file():
        raise damaged(path, f"its external data file {file} is missing")
    if file.stat().st_size < offset + (info.length or 0):
        raise damaged(path, f"its external data file {file} is cut short")
    if (size := math.prod(tensor.dims)) <= MAX_LOADED_ELEMENTS:
        with file.open("rb") as stream:  # onnx's own reader refuses links, which model hubs' caches use
            stream.seek(offset)
            tensor.raw_data = stream.read(info.length or size * itemsize)
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]


def _set_dimensions(graph: Any, dims: Mapping[str, int], path: Path) -> None:
    """Set the symbolic dimensions. An unnamed one is named after its input and position: `pixels_0`."""
    stored, symbolic = {tensor.name for tensor in graph.initializer}, dict[str, list[Any]]()
    for value in graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim if value.name not in stored else ()):
            if not dim.HasField("dim_value") or dim.dim_value < 0:
                name = _key(dim.dim_param) or _key(f"{value.name}_{axis}")
                symbolic.setdefault(name, []).append(dim)
    for name, size in dims.items():
        if name not in symbolic:
            raise ConfigError(f"onnx.dims.{name}: {path} has no such dimension.{suggestion(name, symbolic)}")
        if not 0 <= size < 1 << 31:
            raise ConfigError(f"onnx.dims.{name} must be from 0 to {(1 << 31) - 1}, not {size}.")
    if missing := [name for name in symbolic if name not in dims]:
        overrides = " ".join(f"onnx.dims.{name}=SIZE" for name in missing)
        raise ConfigError(f"{path} has symbolic dimensions that need a size. Add: {overrides}")
    declared = [
        dim for value in (*graph.value_info, *graph.output) for dim in value.type.tensor_type.shape.dim
    ]
    for name, size in dims.items():
        for dim in symbolic[name] + [dim for dim in declared if _key(dim.dim_param) == name]:
            dim.dim_value = size


def _key(name: str) -> str:
    return re.sub(r"\W+", "_", name).strip("_")
