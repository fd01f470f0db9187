"""Building an ONNX graph by writing arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyspan import __version__
from polyspan.errors import import_extra

OPSET, IR_VERSION = 11, 6  # of 2019, which old and small runtimes can read


def require_onnx() -> Any:
    return import_extra("onnx", "onnx")


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. Numbers that meet it become constants of its dtype."""

    graph: "Graph"
    name: str
    dtype: np.dtype[Any]

    def apply(self, operator: str, *others: Any, result: Any = None, **attributes: Any) -> "Tensor":
        """`result` is the dtype that comes out, if it is not this one."""
        inputs = [self, *(self.graph.tensor(other, self.dtype) for other in others)]
        return self.graph.node(operator, inputs, result or self.dtype, **attributes)

    def astype(self, dtype: Any) -> "Tensor":
        if self.dtype == dtype:
            return self
        return self.apply("Cast", result=dtype, to=self.graph.code(dtype))

    def take(self, indices: Any, axis: int) -> "Tensor":
        return self.apply("Gather", self.graph.tensor(indices, np.int64), axis=axis)

    def reshape(self, *shape: int) -> "Tensor":
        """An axis of 0 keeps the size that it has."""
        return self.apply("Reshape", self.graph.tensor(shape, np.int64))

    def clip(self, low: Any, high: Any) -> "Tensor":
        return self.apply("Max", low).apply("Min", high)

    def equals(self, integers: Any) -> "Tensor":
        """As float32, 1 where this holds the given integer, and 0 where it holds another."""
        if self.dtype == np.float32:  # by arithmetic, so that the graph needs no other dtype
            return (1 - (self - integers).apply("Abs")).apply("Relu")
        return self.apply("Equal", integers, result=bool).astype(np.float32)

    def __add__(self, other: Any) -> "Tensor":
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> "Tensor":
        return self.apply("Sub", other)

    def __rsub__(self, other: Any) -> "Tensor":
        return self.graph.tensor(other, self.dtype) - self

    def __mul__(self, other: Any) -> "Tensor":
        return self.apply("Mul", other)

    def __pow__(self, other: Any) -> "Tensor":
        return self.apply("Pow", other)

    __radd__, __rmul__ = __add__, __mul__


class Graph:
    def __init__(self) -> None:
        self.onnx = require_onnx()
        self.proto = self.onnx.GraphProto(name="policy")

    def input(self, name: str, dtype: Any, shape: Sequence[int | str]) -> Tensor:
        self.proto.input.append(self._port(name, dtype, shape))
        return Tensor(self, name, np.dtype(dtype))

    def output(self, name: str, value: Tensor, shape: Sequence[int | str]) -> None:
        self.proto.node.append(self.onnx.helper.make_node("Identity", [value.name], [name]))
        self.proto.output.append(self._port(name, value.dtype, shape))

    def tensor(self, value: Any, dtype: Any) -> Tensor:
        """`value` as a constant, unless it is in the graph already."""
        if isinstance(value, Tensor):
            return value
        array, name = np.asarray(value, dtype), f"constant{len(self.proto.initializer)}"
        self.proto.initializer.append(self.onnx.numpy_helper.from_array(array, name))
        return Tensor(self, name, array.dtype)

    def node(
        self, operator: str, inputs: Sequence[Tensor], dtype: Any, **attributes: Any
    ) -> Tensor:
        names, name = [each.name for each in inputs], f"{operator}{len(self.proto.node)}"
        self.proto.node.append(self.onnx.helper.make_node(operator, names, [name], **attributes))
        return Tensor(self, name, np.dtype(dtype))

    def concatenate(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return parts[0].apply("Concat", *parts[1:], axis=axis) if len(parts) > 1 else parts[0]

    def code(self, dtype: Any) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def model(self, metadata: dict[str, str]) -> bytes:
        helper = self.onnx.helper
        model = helper.make_model(
            self.proto,
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="polyspan",
            producer_version=__version__,
        )
        helper.set_model_props(model, metadata)
        return model.SerializeToString()

    def _port(self, name: str, dtype: Any, shape: Sequence[int | str]) -> Any:
        return self.onnx.helper.make_tensor_value_info(name, self.code(dtype), shape)
