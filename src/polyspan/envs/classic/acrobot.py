"""Two hanging links, driven at the elbow, that must swing above a bar (Sutton, 1996)."""

import math
from collections.abc import Mapping

import numpy as np

from polyspan.arrays import Array, Namespace
from polyspan.envs.classic.equations import Equations
from polyspan.envs.family import scaled
from polyspan.policy.spaces import Space

DT = 0.2
SEEN = (1, 1, 1, 1, 4 * math.pi, 9 * math.pi)


class Acrobot(Equations):
    id = "Acrobot-v1"
    factors = {
        "gravity": "9.8 m/s²",
        "torque": "the motor's 1 N·m",
        "link_mass": "1 kg each",
        "link_length": "1 m each, with the centre of mass halfway",
        "inertia": "1 kg·m² each",
    }
    may_be_zero = ("gravity", "torque")
    variants = scaled("link_mass", 0.5, 1.5) | scaled("link_length", 1.5) | scaled("inertia", 1.5)
    observation_space = Space.box([-bound for bound in SEEN], SEEN)
    action_space = Space.discrete(3)
    limit = 500
    dt = DT
    start_spread = (0.1, 0.1, 0.1, 0.1)

    def step(
        self, xp: Namespace, state: Array, action: Array, factors: Mapping[str, Array]
    ) -> tuple[Array, Array, Array]:
        torque = factors["torque"] * (action[0] - 1)
        k1 = _rates(xp, state, torque, factors)
        k2 = _rates(xp, state + DT / 2 * k1, torque, factors)
        k3 = _rates(xp, state + DT / 2 * k2, torque, factors)
        k4 = _rates(xp, state + DT * k3, torque, factors)
        state = state + DT / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

        shoulder, elbow = (state[:2] + math.pi) % math.tau - math.pi
        spins = state[2].clip(-SEEN[4], SEEN[4]), state[3].clip(-SEEN[5], SEEN[5])
        above = -xp.cos(shoulder) - xp.cos(shoulder + elbow) > 1
        return xp.asarray([shoulder, elbow, *spins]), above - 1.0, above

    def observe(self, xp: Namespace, state: Array) -> Array:
        cos, sin = xp.cos(state[:2]), xp.sin(state[:2])
        return xp.asarray([cos[0], sin[0], cos[1], sin[1], state[2], state[3]])

    def state_of(self, observations: Array) -> Array:
        angles = np.arctan2(observations[[1, 3]], observations[[0, 2]])
        return np.concatenate([angles, observations[4:]])


def _rates(xp: Namespace, state: Array, torque: Array, factors: Mapping[str, Array]) -> Array:
    """Solve M(q)·q̈ = force for the two equal links."""
    shoulder, elbow, shoulder_spin, elbow_spin = state
    mass, length = factors["link_mass"], factors["link_length"]
    own = mass * length**2 / 4 + factors["inertia"]  # a link's inertia about its joint
    coupling, weight = mass * length**2 / 2, 9.8 * factors["gravity"] * mass * length / 2

    bend, swing = coupling * xp.cos(elbow), coupling * xp.sin(elbow)
    m11, m12, m22 = 2 * own + mass * length**2 + 2 * bend, own + bend, own
    lower_pull = weight * xp.sin(shoulder + elbow)
    upper_pull = 3 * weight * xp.sin(shoulder) + lower_pull
    force1 = swing * elbow_spin * (elbow_spin + 2 * shoulder_spin) - upper_pull
    force2 = torque - swing * shoulder_spin**2 - lower_pull

    determinant = m11 * m22 - m12**2
    turning = (
        (m22 * force1 - m12 * force2) / determinant,
        (m11 * force2 - m12 * force1) / determinant,
    )
    return xp.asarray([shoulder_spin, elbow_spin, *turning])
