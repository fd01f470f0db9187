"""The one forward pass, with the weights θ(z) = Σ zᵢθᵢ: convolutions, a GRU, then a perceptron.

Most networks have only the perceptron.

Every parameter has a leading axis with one entry for each anchor, or a single entry if the
anchors share it. There are two ways to run at given points:

- Many samples at each point: mix the weights once with `at`. The members that it returns each
  take one of as many equal blocks of consecutive samples.
- A point for each sample: pass `mix` to `forward`, which costs as much as running every anchor.
"""

import operator
from collections.abc import Callable
from typing import NamedTuple

from polyspan.arrays import Array, Namespace
from polyspan.policy.picture import Picture

ACTIVATIONS: dict[str, Callable[[Namespace, Array], Array]] = {
    "tanh": lambda xp, x: xp.tanh(x),
    "relu": lambda xp, x: xp.maximum(x, 0),
}
FEW_SAMPLES = 64

Product = Callable[[Array, Array], Array]


class Layer(NamedTuple):
    weight: Array  # (anchors, outputs, inputs)
    bias: Array  # (anchors, outputs)

    def at(self, mix: Array) -> "Layer":
        return Layer(_mixed(self.weight, mix), _mixed(self.bias, mix))


class Actor(NamedTuple):
    layers: tuple[Layer, ...]
    log_std: Array  # (anchors, continuous actions), or no columns if the last layer gives it
    convolutions: tuple[Layer, ...] = ()
    gru: tuple[Layer, ...] = ()  # the gates' weights on the inputs, then those on the memory

    @property
    def memory_size(self) -> int:
        return self.gru[1].weight.shape[2] if self.gru else 0

    @property
    def all_layers(self) -> tuple[Layer, ...]:
        return *self.convolutions, *self.gru, *self.layers

    def at(self, mix: Array) -> "Actor":
        """The members whose mixing weights are the columns of `mix`, as anchors of their own."""
        layers, convolutions, gru = (
            tuple(layer.at(mix) for layer in part)
            for part in (self.layers, self.convolutions, self.gru)
        )
        return Actor(layers, _mixed(self.log_std, mix), convolutions, gru)

    def run(
        self,
        xp: Namespace,
        activation: str,
        picture: Picture | None,
        inputs: Array,
        mix: Array | None = None,
        product: Product = operator.matmul,
    ) -> tuple[Array, Array | None]:
        """The `outputs`, and the GRU's next memory. Its memory so far is the last of the inputs."""
        x, memory = convolve(xp, self.convolutions, picture, inputs, mix, product), None
        if self.gru:
            x, memory = x[: -self.memory_size], x[-self.memory_size :]
            on_inputs, on_memory = self.gru
            memory = gru_step(
                xp,
                linear(xp, on_inputs, x, mix, product),
                linear(xp, on_memory, memory, mix, product),
                memory,
            )
            x = xp.concatenate([memory, x])
        return self.outputs(xp, activation, x, mix, product), memory

    def outputs(
        self,
        xp: Namespace,
        activation: str,
        inputs: Array,
        mix: Array | None = None,
        product: Product = operator.matmul,
    ) -> Array:
        """The perceptron's result: the parameters of the action distribution, for each sample."""
        outputs = forward(xp, self.layers, activation, inputs, mix, product)
        if not self.log_std.size:
            return outputs
        log_std = (self.log_std if mix is None else _mixed(self.log_std, mix)).T
        return xp.concatenate([outputs, log_std.repeat(inputs.shape[1] // log_std.shape[1], 1)])


def forward(
    xp: Namespace,
    layers: tuple[Layer, ...],
    activation: str,
    inputs: Array,
    mix: Array | None = None,
    product: Product = operator.matmul,
) -> Array:
    """Run a perceptron on `inputs` (features, samples), with `mix` (anchors, samples) if given."""
    samples, blocks = inputs.shape[1], len(layers[0].bias) if mix is None else 1
    x = inputs if blocks == 1 else inputs.reshape(len(inputs), blocks, -1).swapaxes(0, 1)
    for depth, (weight, bias) in enumerate(layers):
        if depth:
            x = ACTIVATIONS[activation](xp, x)
        if blocks > 1:
            weight = weight if len(weight) > 1 else weight.repeat(blocks, axis=0)
            x = product(weight, x) + bias[:, :, None]
        elif mix is None or len(weight) == 1:
            x = product(weight[0], x) + (bias if mix is None else _mixed(bias, mix)).T
        else:
            x = _by_sample(xp, weight, bias, x, mix, product)
    return x if blocks == 1 else x.swapaxes(0, 1).reshape(-1, samples)


def linear(xp: Namespace, layer: Layer, x: Array, mix: Array | None, product: Product) -> Array:
    """Wx + b"""
    return forward(xp, (layer,), "", x, mix, product)


def gru_step(xp: Namespace, from_inputs: Array, from_memory: Array, memory: Array) -> Array:
    """The next memory of a gated recurrent unit (Cho et al., 2014).

    The first two arguments are linear in the inputs and in the memory. Their rows are those of the
    reset gate, the update gate and the candidate, as in PyTorch.
    """
    size = len(memory)
    gates = 0.5 + 0.5 * xp.tanh(0.5 * (from_inputs[: 2 * size] + from_memory[: 2 * size]))
    reset, update = gates[:size], gates[size:]  # those are sigmoids, in a form that cannot overflow
    candidate = xp.tanh(from_inputs[2 * size :] + reset * from_memory[2 * size :])
    return candidate + update * (memory - candidate)


def convolve(
    xp: Namespace,
    layers: tuple[Layer, ...],
    picture: Picture | None,
    inputs: Array,
    mix: Array | None = None,
    product: Product = operator.matmul,
) -> Array:
    """What the convolutions make of the picture, each followed by a ReLU, then the other inputs.

    A convolution is one matrix product, with a column for each position in each sample.
    """
    if picture is None:
        return inputs
    samples, blocks = inputs.shape[1], len(layers[0].bias) if mix is None else 1
    x = picture.planes(inputs)
    x = xp.moveaxis(x.reshape(*x.shape[:3], blocks, -1), 3, 1)  # (channels, blocks, h, w, samples)
    for layer, (_, kernel, stride), (channels, height, width) in zip(
        layers, picture.convolutions, picture.sizes[1:], strict=True
    ):
        patches = [
            x[:, :, row::stride, column::stride][:, :, :height, :width]
            for row in range(kernel)
            for column in range(kernel)
        ]
        columns = xp.stack(patches, axis=1).reshape(layer.weight.shape[2], -1)
        mixes = None if mix is None else xp.tile(mix, height * width)
        x = xp.maximum(linear(xp, layer, columns, mixes, product), 0)
        x = x.reshape(channels, blocks, height, width, -1)
    x = xp.moveaxis(x, 1, 3).reshape(-1, samples)
    return xp.concatenate([x, picture.others(xp, inputs)]) if len(inputs) > picture.pixels else x


def _by_sample(
    xp: Namespace, weight: Array, bias: Array, x: Array, mix: Array, product: Product
) -> Array:
    """A layer is linear in its parameters, so Σ zᵢ(Wᵢx + bᵢ) is the layer with mixed weights."""
    _, outputs, inputs = weight.shape
    if 2 * inputs >= outputs and x.shape[1] > FEW_SAMPLES:
        terms = zip(mix, weight, bias, strict=True)
        return sum(z[None] * (product(w, x) + b[:, None]) for z, w, b in terms)
    # Where x is small, one wide product with the zᵢ·x stacked is faster.
    wide = xp.concatenate([weight.swapaxes(0, 1).reshape(outputs, -1), bias.T], axis=1)
    return product(wide, xp.concatenate([(mix[:, None] * x[None]).reshape(-1, x.shape[1]), mix]))


def _mixed(anchors: Array, mix: Array) -> Array:
    """One parameter for each column of `mix`, unless the anchors share it."""
    if len(anchors) == 1:
        return anchors
    flat = anchors.reshape(len(anchors), anchors.size // len(anchors))
    return (mix.T @ flat).reshape(mix.shape[1], *anchors.shape[1:])
