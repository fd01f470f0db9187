"""The return by which every SAC contestant is judged: the same starts, and no exploration."""

import json
from statistics import fmean

from environments import make


def print_returns(work, trained):
    """`trained(work, seed)` gives a function from an observation to an action."""
    env = make(work["env"])

    def episode(act, seed):
        (observation, _), total, ended = env.reset(seed=seed), 0.0, False
        while not ended:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total, ended = total + float(reward), terminated or truncated
        return total

    policies = (trained(work, seed) for seed in work["seeds"])
    starts = range(1000, 1000 + work["episodes"])
    print(json.dumps([fmean(episode(act, start) for start in starts) for act in policies]))
