"""Opening an ONNX file. Large weights in external data files are never read: only their shapes matter."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
from onnx import external_data_helper, inliner

from pipeline.base.errors import ConfigError, suggestion

SMALL = 1 << 12  # elements. A tensor that decides a shape or a scalar has no more.


def read_model(path: Path, dims: Mapping[str, int]) -> Any:
    """The model, with its functions inlined and the symbolic dimensions of its inputs set."""
    if not path.is_file():
        nearby = [str(other) for other in sorted(path.parent.glob("*.onnx"))]
        found = "this is a folder. Name an ONNX file." if path.is_dir() else "no such file."
        raise ConfigError(f"model={path}: {found}{suggestion(path, nearby)}")
    try:
        model = onnx.load(path, "protobuf", load_external_data=False)
        if not (model.graph.node and model.graph.output and model.opset_import):
            raise ValueError("it has no graph, or no operator set")
        for tensor in model.graph.initializer:
            if external_data_helper.uses_external_data(tensor):
                _attach(tensor, path.parent)
        model = inliner.inline_local_functions(model) if model.functions else model
    except OSError as error:
        raise ConfigError(f"{error.filename or path}: cannot be read: {error.strerror or error}.") from None
    except Exception as error:  # protobuf and onnx share no base class
        raise damaged(path, error) from None
    _set_dimensions(model.graph, dims, path)
    return model


def damaged(path: Path, reason: object) -> ConfigError:
    with path.open("rb") as file:
        if file.read(24) == b"version https://git-lfs.":
            return ConfigError(f"{path}: this is a Git LFS pointer, not the model. Run 'git lfs pull'.")
    text = " ".join(str(reason).split()).rstrip(".")
    return ConfigError(f"{path}: no ONNX model, or a damaged one: {text:.300}. Export or download it again.")


def _attach(tensor: Any, folder: Path) -> None:
    """Make sure that a tensor's external data is there, and read it if it is small."""
    info = external_data_helper.ExternalDataInfo(tensor)
    if Path(info.location).is_absolute() or ".." in Path(info.location).parts:
        raise ValueError(f"the data of '{tensor.name}' lies outside the model's folder, at {info.location}")
    file, offset = folder / info.location, info.offset or 0
    if not file.is_file():
        raise ValueError(f"its external data file {file} is missing")
    if file.stat().st_size < offset + (info.length or 0):
        raise ValueError(f"its external data file {file} is cut short")
    if (size := math.prod(tensor.dims)) <= SMALL:
        with file.open("rb") as stream:  # onnx's own reader refuses links, which model hubs' caches use
            stream.seek(offset)
            itemsize = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
            tensor.raw_data = stream.read(info.length or size * itemsize)
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]


def _set_dimensions(graph: Any, dims: Mapping[str, int], path: Path) -> None:
    """A dimension with no name is called after its input and its position: `pixels_0`."""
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
