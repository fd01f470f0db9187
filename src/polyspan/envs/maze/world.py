"""A Minigrid world built from a layout."""

from typing import Any

import gymnasium
import numpy as np
from minigrid.core.constants import OBJECT_TO_IDX
from minigrid.core.grid import Grid
from minigrid.core.mission import MissionSpace
from minigrid.core.world_object import Goal, Wall
from minigrid.minigrid_env import MiniGridEnv

from polyspan.arrays import Array

LIMIT = 200
VIEW = 5


class MazeEnv(MiniGridEnv):
    """The agent turns left, turns right or steps forward.

    It sees which cells of its egocentric view are blocked (a wall, or hidden by one) and which
    holds the goal. Reaching the goal at step t pays Minigrid's 1 - 0.9·t/200.
    """

    def __init__(self, layout: str) -> None:
        self.rows = layout.split()
        super().__init__(
            MissionSpace(lambda: "reach the goal"),
            width=len(self.rows[0]),
            height=len(self.rows),
            max_steps=LIMIT,
            agent_view_size=VIEW,
        )
        self.action_space = gymnasium.spaces.Discrete(3)
        self.observation_space = gymnasium.spaces.Box(0, 1, (2, VIEW, VIEW), np.float32)
        self.views: dict[tuple[int, ...], Array] = {}

    def _gen_grid(self, width: int, height: int) -> None:
        self.grid, starts = Grid(width, height), []
        for y, row in enumerate(self.rows):
            for x, cell in enumerate(row):
                if cell == "s":
                    starts.append((x, y))
                elif cell != ".":
                    self.grid.set(x, y, Goal() if cell == "G" else Wall())
        self.agent_pos = starts[self.np_random.integers(len(starts))]
        self.agent_dir = int(self.np_random.integers(4))

    def gen_obs(self) -> Any:
        # Nothing in the maze moves, and working out a view is most of the cost of a step.
        pose = (*self.agent_pos, self.agent_dir)
        if pose not in self.views:
            cells = super().gen_obs()["image"][:, :, 0]
            blocked = np.isin(cells, (OBJECT_TO_IDX["wall"], OBJECT_TO_IDX["unseen"]))
            self.views[pose] = np.array([blocked, cells == OBJECT_TO_IDX["goal"]], np.float32)
        return self.views[pose].copy()


def make_maze(layout: str) -> gymnasium.Env[Any, Any]:
    return gymnasium.wrappers.TimeLimit(MazeEnv(layout), LIMIT)
