"""A pole balanced on a cart (Barto, Sutton and Anderson, 1983)."""

import math
from collections.abc import Mapping

from polyspan.arrays import Array, Namespace
from polyspan.envs.classic.equations import Equations
from polyspan.envs.family import scaled
from polyspan.policy.spaces import Space

DT = 0.02
MAX_POSITION = 2.4
MAX_ANGLE = math.radians(12)
SEEN = (2 * MAX_POSITION, math.inf, 2 * MAX_ANGLE, math.inf)


class CartPole(Equations):
    id = "CartPole-v1"
    factors = {
        "gravity": "9.8 m/s²",
        "force": "the 10 N push",
        "cart_mass": "1 kg",
        "pole_mass": "0.1 kg",
        "pole_length": "1 m",
    }
    may_be_zero = ("gravity", "force")
    variants = (
        scaled("force", 0.1, 2) | scaled("pole_length", 0.1, 2) | scaled("pole_mass", 0.1, 10)
    )
    observation_space = Space.box([-bound for bound in SEEN], SEEN)
    action_space = Space.discrete(2)
    limit = 500
    dt = DT
    start_spread = (0.05, 0.05, 0.05, 0.05)

    def step(
        self, xp: Namespace, state: Array, action: Array, factors: Mapping[str, Array]
    ) -> tuple[Array, Array, Array]:
        position, speed, angle, spin = state
        gravity, push = 9.8 * factors["gravity"], 10 * factors["force"] * (2 * action[0] - 1)
        pole, half_length = 0.1 * factors["pole_mass"], 0.5 * factors["pole_length"]
        mass = pole + factors["cart_mass"]

        sin, cos = xp.sin(angle), xp.cos(angle)
        thrust = (push + pole * half_length * spin**2 * sin) / mass
        turning = (gravity * sin - cos * thrust) / (half_length * (4 / 3 - pole * cos**2 / mass))
        acceleration = thrust - pole * half_length * turning * cos / mass

        state = state + DT * xp.asarray([speed, acceleration, spin, turning])
        fallen = (xp.abs(state[0]) > MAX_POSITION) | (xp.abs(state[2]) > MAX_ANGLE)
        return state, xp.ones_like(position), fallen
