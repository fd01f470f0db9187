"""Which inputs answer to the actuators at once.

In a mechanical system a force changes the speeds within a step, and the positions only later. So
the inputs whose changes follow the exploration noise are its speeds, whatever they are called.
"""

import numpy as np

from polyspan.arrays import Array
from polyspan.policy.distribution import Distribution


class Responses:
    saved = ("products", "noise_squares", "change_squares")

    def __init__(self, features: int, distribution: Distribution) -> None:
        self.distribution = distribution
        self.products = np.zeros((features, distribution.size))
        self.noise_squares, self.change_squares = np.zeros(distribution.size), np.zeros(features)

    def add(self, changes: Array, outputs: Array, actions: Array) -> None:
        """Take in some transitions, as columns: how the inputs changed, and how the actor acted."""
        noise = self.distribution.surprise(outputs, actions)
        self.products += changes @ noise.T
        self.noise_squares += np.square(noise).sum(axis=1)
        self.change_squares += np.square(changes).sum(axis=1)

    @property
    def directness(self) -> Array:
        """Each input's squared correlation with the noise, as a share of the highest."""
        squares = np.outer(self.change_squares, self.noise_squares)
        explained = (self.products**2 / (squares + 1e-30)).sum(axis=1)
        return explained / (explained.max() + 1e-30)
