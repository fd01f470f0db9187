"""The four robots, with the constants of Gymnasium's v5 tasks."""

import math

from polyspan.envs.family import Variant, scaled
from polyspan.envs.faults import DeadSensors
from polyspan.envs.mujoco.locomotion import Locomotion

WORLDS = scaled("gravity", 0.5, 0.75, 1.25, 1.5) | scaled("friction", 0.5, 0.75, 1.25, 1.5)
UPRIGHT_PARTS = {"foot": ("foot*",), "shin": ("leg*",), "thigh": ("thigh*",), "torso": ("torso*",)}
UPRIGHT_WEIGHTS = {"forward_reward": 1.0, "control_cost": 1e-3, "healthy_reward": 1.0}

ANT_SENSORS = 27  # positions and velocities; the contact forces come after them
# The order in which they die: drawn once at random, and written out so that it can never change.
ANT_FAILURES = (19, 4, 10, 11, 26, 2, 25, 6, 16)


class HalfCheetah(Locomotion):
    id = "HalfCheetah-v5"
    asset = "half_cheetah.xml"
    parts = {
        "foot": ("?foot",),
        "shin": ("?shin",),
        "thigh": ("?thigh",),
        "torso": ("torso", "head"),
    }
    weights = {"forward_reward": 1.0, "control_cost": 0.1}
    variants = {
        name: variant for part in parts for name, variant in scaled(part, 0.75, 1.25).items()
    } | WORLDS
    substeps = 5
    start_spread = 0.1
    normal_start_velocity = True
    has_springs = True


class Ant(Locomotion):
    id = "Ant-v5"
    asset = "ant.xml"
    parts = {
        "shin": ("*_ankle_geom",),
        "thigh": ("*_leg_geom",),
        "hip": ("aux_*",),
        "torso": ("torso_geom",),
    }
    weights = {
        "forward_reward": 1.0,
        "control_cost": 0.5,
        "healthy_reward": 1.0,
        "contact_cost": 5e-4,
    }
    variants = WORLDS | {
        f"dead-sensors-{percent}": Variant(
            faults=(DeadSensors(ANT_FAILURES[: round(ANT_SENSORS * percent / 100)]),)
        )
        for percent in range(5, 40, 5)
    }
    substeps = 5
    start_spread = 0.1
    normal_start_velocity = True
    hidden = 2
    healthy = ((2, 0.2, 1.0),)  # height


class Hopper(Locomotion):
    id = "Hopper-v5"
    asset = "hopper.xml"
    parts = UPRIGHT_PARTS
    weights = UPRIGHT_WEIGHTS
    substeps = 4
    start_spread = 5e-3
    max_seen_velocity = 10.0
    healthy = ((1, 0.7, math.inf), (2, -0.2, 0.2), (slice(3, None), -100.0, 100.0))  # height, tilt


class Walker2d(Locomotion):
    id = "Walker2d-v5"
    asset = "walker2d_v5.xml"
    parts = UPRIGHT_PARTS
    weights = UPRIGHT_WEIGHTS
    substeps = 4
    start_spread = 5e-3
    max_seen_velocity = 10.0
    healthy = ((1, 0.8, 2.0), (2, -1.0, 1.0))  # height, tilt
