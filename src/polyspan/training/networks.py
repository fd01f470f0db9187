"""The shape of the networks, their first weights, and how a method runs networks of its own."""

import itertools
from dataclasses import dataclass
from typing import Annotated, Literal

import jax.numpy as jnp
import numpy as np

from polyspan.arrays import Array
from polyspan.errors import InputError
from polyspan.policy.distribution import Distribution
from polyspan.policy.network import Actor, Layer, forward
from polyspan.settings import Bounds, Checked
from polyspan.training.compiling import product

Widths = tuple[Annotated[int, Bounds(1, 16_384)], ...]
MAX_DEPTH = 32


@dataclass(frozen=True)
class MLP(Checked):
    """The widths of the hidden layers of the actor and of the separate critic."""

    actor: Widths = (64, 64)
    critic: Widths = (64, 64)
    activation: Literal["tanh", "relu"] = "tanh"
    log_std: Annotated[float, Bounds(-10, 2)] = -0.5  # at first; an action's range is 2 wide
    history: Annotated[int, Bounds(0, 1000)] = 0  # past observations and actions that both see

    def __post_init__(self) -> None:
        super().__post_init__()
        if max(len(self.actor), len(self.critic)) > MAX_DEPTH:
            raise InputError(f"a network has at most {MAX_DEPTH} hidden layers")


@dataclass(frozen=True)
class Builder:
    """Makes new networks for a method."""

    network: MLP
    features: int  # how many inputs the actor has
    distribution: Distribution
    rng: np.random.Generator
    start: Actor | None = None  # a member that every anchor begins as

    def actor(self, anchors: int) -> Actor:
        """Independently drawn anchors, which act almost at random."""
        if self.start:
            layers = (
                Layer(*(part.repeat(anchors, 0) for part in layer)) for layer in self.start.layers
            )
            return Actor(tuple(layers), self.start.log_std.repeat(anchors, 0))
        widths = (self.features, *self.network.actor, self.distribution.size)
        log_std = np.full(
            (anchors, self.distribution.num_continuous), self.network.log_std, np.float32
        )
        return Actor(self.layers(widths, anchors, last_gain=0.01), log_std)

    def layers(
        self, widths: tuple[int, ...], anchors: int = 1, last_gain: float = 1.0
    ) -> tuple[Layer, ...]:
        """Normal weights that keep the variance from layer to layer, and zero biases."""
        hidden_gain = 2**0.5 if self.network.activation == "relu" else 1.0
        layers = []
        for depth, (inputs, outputs) in enumerate(itertools.pairwise(widths), 2):
            gain = last_gain if depth == len(widths) else hidden_gain
            weight = self.rng.standard_normal((anchors, outputs, inputs), np.float32)
            layers.append(
                Layer(weight * (gain / inputs**0.5), np.zeros((anchors, outputs), np.float32))
            )
        return tuple(layers)


@dataclass(frozen=True)
class Networks:
    """What the compiled parts of a method know of the run's networks."""

    activation: str
    distribution: Distribution

    def run(self, layers: tuple[Layer, ...], inputs: Array, mix: Array | None = None) -> Array:
        """The outputs (outputs, samples) of a perceptron on `inputs` (inputs, samples)."""
        return forward(jnp, layers, self.activation, inputs, mix, product)
