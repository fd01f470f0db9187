"""The one forward pass: a perceptron whose weights are a mix of anchors.

Every parameter has a leading axis with one entry for each anchor, or a single entry if the
anchors share it.
"""

import operator
from collections.abc import Callable
from typing import NamedTuple

from polyspan.arrays import Array, Namespace

ACTIVATIONS: dict[str, Callable[[Namespace, Array], Array]] = {
    "tanh": lambda xp, x: xp.tanh(x),
    "relu": lambda xp, x: xp.maximum(x, 0),
}
# With fewer samples at a point than this, running every anchor is cheaper than mixing weights.
SMALLEST_BLOCK = 32

Product = Callable[[Array, Array], Array]


class Layer(NamedTuple):
    weight: Array  # (anchors, outputs, inputs)
    bias: Array  # (anchors, outputs)


class Actor(NamedTuple):
    layers: tuple[Layer, ...]
    log_std: Array  # (anchors, amounts)

    def outputs(
        self,
        xp: Namespace,
        activation: str,
        inputs: Array,
        mix: Array,
        product: Product = operator.matmul,
    ) -> Array:
        """The parameters of the action distribution, a column for each sample."""
        outputs = forward(xp, self.layers, activation, inputs, mix, product)
        if not self.log_std.size:
            return outputs
        log_std = _mixed(self.log_std, mix).T
        return xp.concatenate([outputs, log_std.repeat(inputs.shape[1] // log_std.shape[1], 1)])

    def at(self, mix: Array) -> "Actor":
        """The member with the mixing weights `mix` (anchors, 1), as an actor with one anchor."""
        layers = tuple(Layer(_mixed(w, mix), _mixed(b, mix)) for w, b in self.layers)
        return Actor(layers, _mixed(self.log_std, mix))


def forward(
    xp: Namespace,
    layers: tuple[Layer, ...],
    activation: str,
    inputs: Array,
    mix: Array,
    product: Product = operator.matmul,
) -> Array:
    """Run the network with the weights θ(z) = Σ zᵢθᵢ on `inputs` (features, samples).

    `mix` (anchors, blocks) gives z for each of as many equal blocks of consecutive samples.
    """
    samples, blocks = inputs.shape[1], mix.shape[1]
    block = samples // blocks
    by_block = block >= SMALLEST_BLOCK and blocks > 1 and any(len(w) > 1 for w, _ in layers)
    x = inputs.reshape(-1, blocks, block).swapaxes(0, 1) if by_block else inputs
    if not by_block and 1 < blocks < samples:
        mix = mix.repeat(block, axis=1)
    for depth, (weight, bias) in enumerate(layers):
        if depth:
            x = ACTIVATIONS[activation](xp, x)
        if by_block:
            weight = xp.broadcast_to(_mixed(weight, mix), (blocks, *weight.shape[1:]))
            x = product(weight, x) + _mixed(bias, mix)[:, :, None]
        elif len(weight) == 1:
            x = product(weight[0], x) + _mixed(bias, mix).T
        else:
            # A layer is linear in its parameters, so mixing what the anchors give before the
            # activation is the same as mixing their weights.
            each = product(weight.reshape(-1, len(x)), x).reshape(len(weight), -1, samples)
            x = ((each + bias[:, :, None]) * mix[:, None, :]).sum(axis=0)
    return x.swapaxes(0, 1).reshape(-1, samples) if by_block else x


def _mixed(anchors: Array, mix: Array) -> Array:
    """One parameter for each column of `mix`, unless the anchors share it."""
    if len(anchors) == 1:
        return anchors
    flat = anchors.reshape(len(anchors), anchors.size // len(anchors))
    return (mix.T @ flat).reshape(mix.shape[1], *anchors.shape[1:])
