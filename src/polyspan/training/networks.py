"""The shape of the networks, their first weights, and how a method runs networks of its own."""

import itertools
from dataclasses import dataclass
from typing import Annotated, Literal

import jax
import jax.numpy as jnp
import numpy as np

from polyspan.arrays import Array
from polyspan.errors import InputError
from polyspan.policy.coding import Encoder
from polyspan.policy.distribution import Distribution
from polyspan.policy.network import Actor, Layer, forward
from polyspan.policy.picture import Picture
from polyspan.policy.spaces import Space
from polyspan.policy.step import PolicyStep
from polyspan.settings import Bounds, Checked
from polyspan.training.compiling import product

Widths = tuple[Annotated[int, Bounds(1, 16_384)], ...]
MAX_DEPTH, MAX_KERNEL = 32, 16
LONGEST_MEMORY = 100  # steps: a new GRU's units forget over anything from one step to this


@dataclass(frozen=True)
class MLP(Checked):
    """The shape of the actor and of the separate critic. Each ends in a multilayer perceptron.

    Attributes:
        actor: The widths of the actor's hidden layers.
        critic: Those of the critic.
        activation: The function after each hidden layer.
        log_std: The log standard deviation of a continuous action when training starts. The range
            of a bounded action counts as 2 wide.
        history: How many past observations and actions both networks see.
        memory: `gru` gives the actor a gated recurrent unit, whose state the critic sees too.
        memory_size: How many numbers the GRU keeps.
        sequence_length: The number of steps through which the GRU's gradients flow.
        convolutions: Those that read a picture, each as (channels, kernel, stride). Unless you
            pass an `MLP` object, an observation that holds a picture of bytes gets some by default.
        critic_extras: What the critic alone sees: `parameters` for the values that the system
            drew from its task's ranges, or keys of the environment's `info`.
    """

    actor: Widths = (64, 64)
    critic: Widths = (64, 64)
    activation: Literal["tanh", "relu"] = "tanh"
    log_std: Annotated[float, Bounds(-10, 2)] = -0.5
    history: Annotated[int, Bounds(0, 1000)] = 0
    memory: Literal["none", "gru"] = "none"
    memory_size: Annotated[int, Bounds(1, 4096)] = 64
    sequence_length: Annotated[int, Bounds(1, 10_000)] = 64
    convolutions: tuple[tuple[Annotated[int, Bounds(1, 1024)], ...], ...] = ()
    critic_extras: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if max(len(self.actor), len(self.critic), len(self.convolutions)) > MAX_DEPTH:
            raise InputError(f"a network has at most {MAX_DEPTH} hidden layers")
        if any(kernel > MAX_KERNEL for each in self.convolutions for kernel in each[1:2]):
            raise InputError(f"the kernel of a convolution is at most {MAX_KERNEL} pixels wide")
        if self.convolutions and self.history:
            raise InputError(
                "a history does not work with convolutions; stack frames with Gymnasium's "
                'FrameStackObservation, use network.memory="gru", or set network.convolutions=[]'
            )

    def step(self, observation_space: Space, distribution: Distribution) -> PolicyStep:
        """The policy step of such a network."""
        memory = self.memory_size if self.memory == "gru" else 0
        picture = Picture.of(observation_space, self.convolutions)
        features = Encoder(observation_space).size
        return PolicyStep(features, distribution, self.history, memory, picture)


@dataclass(frozen=True)
class Builder:
    """Makes new networks for a method."""

    network: MLP
    features: int  # how many inputs the actor has
    distribution: Distribution
    rng: np.random.Generator
    start: Actor | None = None  # a member that every anchor begins as
    picture: Picture | None = None
    extras: int = 0  # how many numbers the critic alone sees

    def actor(self, anchors: int) -> Actor:
        """Independently drawn anchors, which act almost at random."""
        if self.start:
            return jax.tree.map(lambda part: part.repeat(anchors, 0), self.start)
        distribution, inputs = self.distribution, self.perceptron_size
        widths = (inputs, *self.network.actor, distribution.last_layer_size)
        layers = self.layers(widths, anchors, last_gain=0.01)
        log_std = np.full((anchors, distribution.num_continuous), self.network.log_std, np.float32)
        if distribution.squashed:
            layers[-1].bias[:, distribution.size :], log_std = log_std, log_std[:, :0]
        return Actor(layers, log_std, self.convolutions(anchors), self._gru(inputs, anchors))

    @property
    def perceptron_size(self) -> int:
        """How many numbers are left of the actor's inputs after any convolutions."""
        return self.picture.width_after(self.features) if self.picture else self.features

    def convolutions(self, anchors: int = 1) -> tuple[Layer, ...]:
        shapes = self.picture.weight_shapes if self.picture else ()
        return tuple(self.layers(shape[::-1], anchors, last_gain=2**0.5)[0] for shape in shapes)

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

    def _gru(self, inputs: int, anchors: int) -> tuple[Layer, ...]:
        """The update gates' biases give each unit a time scale (Tallec and Ollivier, 2018)."""
        if self.network.memory != "gru":
            return ()
        size = self.network.memory_size
        [on_inputs] = self.layers((inputs - size, 3 * size), anchors)
        [on_memory] = self.layers((size, 3 * size), anchors)
        on_inputs.bias[:, size : 2 * size] = np.linspace(-2, np.log(LONGEST_MEMORY), size)
        return on_inputs, on_memory


@dataclass(frozen=True)
class Networks:
    """What the compiled parts of a method know of the run's networks."""

    activation: str
    distribution: Distribution

    def run(self, layers: tuple[Layer, ...], inputs: Array, mix: Array | None = None) -> Array:
        """The outputs (outputs, samples) of a perceptron on `inputs` (inputs, samples)."""
        return forward(jnp, layers, self.activation, inputs, mix, product)
