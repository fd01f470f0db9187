"""Gymnasium's MuJoCo locomotion tasks, stepped together by `mujoco.batch`."""

from polyspan.envs.family import Family
from polyspan.envs.mujoco.robots import Ant, HalfCheetah, Hopper, Walker2d

FAMILIES: tuple[Family, ...] = (HalfCheetah(), Ant(), Hopper(), Walker2d())
