"""The Gymnasium environments that polyspan and its peers step alike."""

import importlib

import gymnasium
import numpy as np


def make(env, features=4):
    """With more than four `features`, CartPole's observation is its state at many scales."""
    if env.startswith("MinAtar") and env not in gymnasium.registry:
        importlib.import_module("minatar.gym").register_envs()
    elif env.startswith("popgym"):
        importlib.import_module("popgym")
    made = gymnasium.make(env, disable_env_checker=True)
    if features == 4:
        return made
    scales = np.linspace(1, 2, features // 4, dtype=np.float32)[:, None]
    space = gymnasium.spaces.Box(-np.inf, np.inf, (features,))
    return gymnasium.wrappers.TransformObservation(made, lambda x: (scales * x).ravel(), space)


def mean_return(name, start, episodes=100, longest=2000):
    """That of the function `act(observation, mask)`, which `start` makes for each episode."""
    env, total, masked_actions = make(name), 0.0, 0
    for episode in range(episodes):
        (observation, info), act = env.reset(seed=10**6 + episode), start()
        for _ in range(longest):
            action = int(act(observation, mask := info.get("action_mask")))
            masked_actions += mask is not None and not mask[action]
            observation, reward, terminated, truncated, info = env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
    return {"return": total / episodes, "masked_actions": int(masked_actions)}
