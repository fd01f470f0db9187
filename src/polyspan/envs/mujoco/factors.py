"""The factors that change a MuJoCo model throughout. Naming them needs no MuJoCo."""

from polyspan.envs.family import FITTED_FACTOR, MAX_FACTOR, Parameter
from polyspan.settings import Bounds

FACTORS = {
    "gravity": "the gravity vector",
    "friction": "the friction of every contact",
    "motor": "the force of every motor",
    "mass": "the mass and inertia of every body",
    "damping": "the damping of every joint",
    "spring": "the spring of every joint",
    "armature": "the armature of every joint",
}


def factor(description: str, *, positive: bool = False, fitted: bool = True) -> Parameter:
    bounds = Bounds(0, MAX_FACTOR, open_low=positive)
    return Parameter(description, 1.0, bounds, FITTED_FACTOR if fitted else None)


def part_factor(part: str) -> Parameter:
    return factor(f"the mass and radius of the {part}", positive=True)


def weight_factor(weight: float) -> Parameter:
    return factor(f"a weight of {weight:g}", fitted=False)
