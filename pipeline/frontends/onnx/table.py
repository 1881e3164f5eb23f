"""The table from ONNX's operators to their converters.

A converter takes the `Context`, the node's inputs in order (None for one that is left out) and its attributes
by name, and returns a value for each output. A node with an attribute that its converter does not name is
refused, so none is ever ignored. Where ONNX has turned an attribute into an input, one parameter takes both.
An operator that is not in the table is expanded into the function by which ONNX defines it, if there is one.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from pipeline.base.dtypes import HALVES
from pipeline.frontends.library import GraphBuilder, NotCompilable, elementwise, movement, quantization
from pipeline.frontends.library.shapes import fixed, require
from pipeline.frontends.library.symbolic import Quotient
from pipeline.frontends.onnx.files import PACKED, ModelFile
from pipeline.graph import Dim, Size, Value, constant

Converter = Callable[..., Value | Sequence[Value | None]]
Numbers = Value | Sequence[Dim | float] | float  # an input, or the attribute that it once was
_Function = TypeVar("_Function", bound=Converter)
_signature = cache(inspect.signature)

CONVERTERS: dict[
    str, Converter
] = {}  # by the operator's name, which outside ONNX's own domain is DOMAIN.NAME


def converts(*names: str) -> Callable[[_Function], _Function]:
    def register(converter: _Function) -> _Function:
        CONVERTERS.update(dict.fromkeys(names, converter))
        return converter

    return register


class DependsOnData(NotCompilable):
    """Raised when a shape, an axis or a similar argument depends on tensor data, and so is not static."""

    def __init__(self, value: Value) -> None:
        super().__init__(f"its shape depends on the data in '{value.name}'")
        self.value = value


class Context(GraphBuilder):
    """The graph under construction, with what a converter needs to know about the current node."""

    def __init__(self, file: ModelFile, sizes: Sequence[Size]) -> None:
        super().__init__(sizes)
        self.file = file
        self.opset = 0  # the version of the node's domain
        self.wanted: list[bool] = []  # whether the node has each of its outputs
        self.packed: dict[Value, str] = {}  # the true type of 8-bit values that stand for narrower ones
        self._unrounded: dict[Value, Value] = {}

    def call(
        self, converter: Converter, inputs: Sequence[Value | None], attributes: Mapping[str, Any]
    ) -> Sequence[Value | None]:
        inputs = list(inputs)
        while inputs and inputs[-1] is None:
            inputs.pop()
        try:
            _signature(converter).bind(self, *inputs, **attributes)
        except TypeError as error:
            raise NotCompilable(f"its inputs or attributes are not supported ({error})") from None
        results = converter(self, *inputs, **attributes)
        return [results] if isinstance(results, Value) else results

    def call_unrounded(
        self, converter: Converter, inputs: Sequence[Value | None], attributes: Mapping[str, Any]
    ) -> Sequence[Value | None]:
        """Convert a half-precision node so that it computes in `float32`, and return its rounded result.

        The `float32` result is remembered, so that a later such node can read it without the rounding.
        """
        half = inputs[0].dtype if inputs and inputs[0] else ""
        if half not in HALVES:
            return self.call(converter, inputs, attributes)
        wide = [
            self._unrounded.get(x) or elementwise.cast(self, x, "float32") if x and x.dtype == half else x
            for x in inputs
        ]
        [result] = filter(None, self.call(converter, wide, attributes))
        rounded = elementwise.cast(self, result, half)
        self._unrounded[rounded] = result
        return [rounded]

    def wants(self, output: int) -> bool:
        return output < len(self.wanted) and self.wanted[output]

    def tensor(self, tensor: Any, name: str) -> Value:
        """Return the constant that a `TensorProto` holds."""
        data, dtype = self.file.array(tensor), self.file.dtype(tensor.data_type)
        if dtype not in PACKED:
            return Value(name, data.shape, dtype, data)
        (bits, signed), shape = PACKED[dtype], tuple(tensor.dims)
        whole_rows = shape and shape[-1] * bits % 8 == 0 and data.size
        rows = shape if whole_rows else (math.prod(shape),)
        value = quantization.unpack(self, constant(name, data.reshape(*rows[:-1], -1)), rows, bits, signed)
        value = movement.reshape(self, value, shape)
        self.packed[value] = dtype
        return value

    def numbers(self, source: Numbers) -> list[Any]:
        """Return an attribute's or a constant input's elements as a list, or raise `DependsOnData`."""
        if not isinstance(source, Value):
            return list(source) if isinstance(source, Sequence) else [source]
        if 0 in source.shape:
            return []
        if (array := self.evaluated(source)) is None:
            raise DependsOnData(source)
        numbers: list[Any] = array.ravel().tolist()
        require(not any(isinstance(n, Quotient) for n in numbers), f"'{source.name}' is a fraction of a size")
        return numbers

    def shape(self, source: Numbers) -> list[Dim]:
        return [int(dim) if isinstance(dim, float) else dim for dim in self.numbers(source)]

    def integers(self, source: Numbers) -> list[int]:
        return [fixed(dim, "an axis or a step") for dim in self.shape(source)]

    def scalar(self, source: Numbers) -> Any:
        numbers = self.numbers(source)
        require(len(numbers) == 1, f"an input has {len(numbers)} elements, where one is expected")
        return numbers[0]
