"""What sets one locomotion task apart from the others. MuJoCo is imported only by `open`."""

import math
from collections.abc import Mapping

from polyspan.arrays import Array
from polyspan.envs.family import Family
from polyspan.envs.vec_env import VecEnv
from polyspan.errors import import_extra


class Robot(Family):
    """A body that is paid for moving along x. Its *state* is its positions, then its velocities."""

    trials = 5

    xml: str  # among Gymnasium's assets
    parts: Mapping[str, tuple[str, ...]]  # each body part, and patterns for its geoms' names
    weights: Mapping[str, float]  # of the terms that the reward has
    substeps: int
    start_noise: float
    normal_start_velocity = False  # else it is uniform, like the position
    hidden = 1  # leading positions that the observation leaves out
    max_seen_velocity = math.inf
    healthy: tuple[tuple[int | slice, float, float], ...] = ()  # bounds on parts of the state

    def __init__(self) -> None:
        self.factors = {
            "gravity": "9.81 m/s²",
            "friction": "the friction of every contact",
            **{part: f"the mass and radius of the {part}" for part in self.parts},
            "damping": "the damping of every joint",
            "motor": "the gear of every motor",
            **{term: f"a weight of {weight:g}" for term, weight in self.weights.items()},
        }
        self.may_be_zero = tuple(name for name in self.factors if name not in self.parts)

    def open(self, factors: Mapping[str, Array], variant: str | None, lanes: int) -> VecEnv:
        import_extra("mujoco", "mujoco")
        from polyspan.envs.mujoco.simulator import Locomotion

        return Locomotion(self, factors, lanes)
