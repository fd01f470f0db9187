"""A pendulum that a weak motor must swing up and hold."""

import math
from collections.abc import Mapping

import numpy as np

from polyspan.arrays import Array, Namespace
from polyspan.envs.classic.equations import Equations
from polyspan.envs.family import scaled
from polyspan.policy.spaces import Space

DT = 0.05
MAX_SPIN = 8.0


class Pendulum(Equations):
    id = "Pendulum-v1"
    factors = {"gravity": "10 m/s²", "mass": "1 kg", "length": "1 m"}
    may_be_zero = ("gravity",)
    variants = scaled("mass", 1.5) | scaled("length", 0.5, 1.5)
    observation_space = Space.box([-1, -1, -MAX_SPIN], [1, 1, MAX_SPIN])
    action_space = Space.box([-2], [2])
    limit = 200
    dt = DT
    start_spread = (math.pi, 1.0)

    def step(
        self, xp: Namespace, state: Array, action: Array, factors: Mapping[str, Array]
    ) -> tuple[Array, Array, Array]:
        (angle, spin), torque = state, action[0]
        gravity, mass, length = 10 * factors["gravity"], factors["mass"], factors["length"]

        from_upright = (angle + math.pi) % math.tau - math.pi
        cost = from_upright**2 + 0.1 * spin**2 + 0.001 * torque**2

        turning = 1.5 * gravity / length * xp.sin(angle) + 3 / (mass * length**2) * torque
        spin = (spin + DT * turning).clip(-MAX_SPIN, MAX_SPIN)
        return xp.asarray([angle + DT * spin, spin]), -cost, xp.zeros(cost.shape, bool)

    def observe(self, xp: Namespace, state: Array) -> Array:
        angle, spin = state
        return xp.asarray([xp.cos(angle), xp.sin(angle), spin])

    def state_of(self, observations: Array) -> Array:
        cos, sin, spin = observations
        return np.array([np.arctan2(sin, cos), spin])
