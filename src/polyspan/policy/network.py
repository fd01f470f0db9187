"""The one forward pass: a perceptron with the weights θ(z) = Σ zᵢθᵢ.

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
    log_std: Array  # (anchors, continuous actions)

    def at(self, mix: Array) -> "Actor":
        """The members whose mixing weights are the columns of `mix`, as anchors of their own."""
        return Actor(tuple(layer.at(mix) for layer in self.layers), _mixed(self.log_std, mix))

    def outputs(
        self,
        xp: Namespace,
        activation: str,
        inputs: Array,
        mix: Array | None = None,
        product: Product = operator.matmul,
    ) -> Array:
        """The parameters of the action distribution, a column for each sample."""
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
    """Run the network on `inputs` (features, samples), with `mix` (anchors, samples) if given."""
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
