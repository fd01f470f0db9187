"""A researcher's own module: an environment, a method, a strategy and some test environments."""

import contextlib
import json
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import gymnasium
import numpy as np

import polyspan as ps
from polyspan.envs.users.probing import MAX_EPISODES
from polyspan.seeds import reset_seeds

LENGTH = 4
PAY = 1.0
PROBING_SEEDS = reset_seeds(0, "probing", MAX_EPISODES)
SMALL = {
    "steps": 1024,
    "algo": {"num_envs": 4, "rollout_steps": 16, "epochs": 1, "minibatches": 1},
    "network": {"actor": [8], "critic": [8]},
    "trials": 3,
    "score_episodes": 4,
    "curve_episodes": 1,
}


class Dial(gymnasium.Env):
    """The reward is highest when the action is at `target`. `log` gets a line for each reset."""

    observation_space = gymnasium.spaces.Box(-1, 1, (2,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, target=0.0, log=None, trouble=None):
        self.target, self.log, self.trouble = target, log, trouble

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if self.trouble == "raise":
            raise RuntimeError("the dial came off")
        # A study first tries a few steps in its own process, and these leave no trace.
        if seed not in PROBING_SEEDS:
            self._leave_a_trace(seed)
        self.age, self.state = 0, self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.state, {}

    def _leave_a_trace(self, seed):
        if self.log:
            cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
            line = {"seed": seed, "pid": os.getpid(), "file": __file__, "cores": cores}
            with Path(self.log).open("a") as file:
                file.write(json.dumps(line | {"node": os.environ.get("LAB_NODE")}) + "\n")
        if self.trouble == "jam":
            raise RuntimeError("the dial is stuck")
        if self.trouble == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.log:
            _hold(Path(f"{self.log}.hold"))

    def step(self, action):
        self.age += 1
        reward = -PAY * float((action[0] - self.target) ** 2)
        return self.state, reward, False, self.age == LENGTH, {}


@dataclass(frozen=True, kw_only=True)
class Pair(ps.Method):
    @property
    def domain(self):
        return ps.Simplex(2)


@dataclass(frozen=True)
class Beyond(ps.Strategy):
    """Tries points far outside the line between two anchors."""

    reach: float = 30.0

    def propose(self, policy, trials, episodes, rng):
        t = self.reach * (-1) ** len(trials)
        return np.array([[1 - t], [t]]) if policy.domain.anchors == 2 else policy.point[:, None]


@dataclass(frozen=True, kw_only=True)
class Licensed(Pair):
    key: str = ""
    seats: int = 7


@dataclass(frozen=True)
class Remote(ps.Strategy):
    login: str = ""

    def propose(self, policy, trials, episodes, rng):
        raise ConnectionError(f"refused {self.login}")


TESTS = {"left": ps.task(Dial, kwargs={"target": -0.5}), "right": {"kwargs": {"target": 0.5}}}


def _hold(path):
    """While `path` exists, wait, with this process's id written in it."""
    with contextlib.suppress(FileNotFoundError), path.open("r+") as file:
        file.write(f"{os.getpid():<20}")
    while path.exists():
        time.sleep(0.02)


def resets(log):
    lines = Path(log).read_text().split("\n")[:-1] if Path(log).exists() else []
    return [json.loads(line) for line in lines]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return found
