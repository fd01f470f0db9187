"""Mazes on Minigrid: train in two rooms, test in six layouts that were never seen."""

from collections.abc import Mapping
from functools import partial

from polyspan.envs.family import Family, Variant
from polyspan.envs.maze.layouts import TRAINING, UNSEEN
from polyspan.envs.vec_env import VecEnv
from polyspan.errors import import_extra


class Maze(Family):
    id = "Maze-v0"
    factors: Mapping[str, str] = {}
    variants = {name: Variant() for name in UNSEEN}
    sampled = True  # with no memory, a greedy policy walks in circles in a new layout

    def open(self, factors: Mapping[str, float], variant: str | None, num_envs: int) -> VecEnv:
        import_extra("minigrid", "maze")
        from polyspan.envs.maze.world import make_maze
        from polyspan.envs.users.serial import SerialVecEnv

        return SerialVecEnv(
            [partial(make_maze, UNSEEN[variant] if variant else TRAINING)] * num_envs
        )
