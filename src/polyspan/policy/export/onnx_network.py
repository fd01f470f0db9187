"""`Actor.run` as ONNX nodes: convolutions, a GRU, then a perceptron. A sample is a row."""

from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.policy.domains import Domain
from polyspan.policy.export.contract import POINT
from polyspan.policy.export.formulas import anchor_weights, exported_actor
from polyspan.policy.export.graph import Graph, Tensor
from polyspan.policy.network import Layer
from polyspan.policy.policy import Policy

OPERATORS = {"tanh": "Tanh", "relu": "Relu"}


class Network:
    """With `subspace`, the graph gets the point as an input, and mixes the weights itself."""

    def __init__(self, graph: Graph, policy: Policy, subspace: bool) -> None:
        self.policy, self.actor = policy, exported_actor(policy, subspace)
        self.mix = _mix(graph, policy.domain) if subspace else None

    def convolve(self, planes: Tensor) -> Tensor:
        """(batch, channels, height, width) → (batch, features)"""
        pairs = zip(self.actor.convolutions, self.policy.convolutions, strict=True)
        for (weight, bias), (_, kernel, stride) in pairs:
            filters = weight.reshape(*weight.shape[:2], -1, kernel, kernel)
            shape: dict[str, Any] = dict(kernel_shape=[kernel] * 2, strides=[stride] * 2)
            planes = planes.apply("Conv", self._mixed(filters), self._mixed(bias), **shape)
            planes = planes.apply("Relu")
        return planes.apply("Flatten")

    def gru(self, x: Tensor, memory: Tensor) -> Tensor:
        """The next memory. Many small runtimes lack the GRU operator, so it is spelt out."""
        from_inputs, from_memory = map(self._linear, self.actor.gru, (x, memory))
        r, z, n = np.arange(3 * self.actor.memory_size).reshape(3, -1)
        gates = from_inputs + from_memory
        reset, update = (gates.take(rows, axis=1).apply("Sigmoid") for rows in (r, z))
        candidate = from_inputs.take(n, axis=1) + reset * from_memory.take(n, axis=1)
        candidate = candidate.apply("Tanh")
        return candidate + update * (memory - candidate)

    def perceptron(self, x: Tensor) -> Tensor:
        for depth, layer in enumerate(self.actor.layers):
            x = self._linear(layer, x.apply(OPERATORS[self.policy.activation]) if depth else x)
        return x

    def _linear(self, layer: Layer, x: Tensor) -> Tensor:
        return x.apply("Gemm", *map(self._mixed, layer), transB=1)

    def _mixed(self, anchors: Array) -> Any:
        if self.mix is None or len(anchors) == 1:
            return anchors[0]
        flat = self.mix.apply("MatMul", anchors.reshape(len(anchors), -1))
        return flat.reshape(*anchors.shape[1:])


def _mix(graph: Graph, domain: Domain) -> Tensor:
    point = graph.input(POINT, np.float32, (domain.size,))
    weights = anchor_weights(domain, [point.take([index], axis=0) for index in range(domain.size)])
    return graph.concatenate([graph.tensor(weight, np.float32) for weight in weights], axis=0)
