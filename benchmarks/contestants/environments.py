"""The Gymnasium environments that polyspan and its peers step alike."""

import gymnasium
import numpy as np


def make(env, features=4):
    """With more than four `features`, CartPole's observation is its state at many scales."""
    made = gymnasium.make(env, disable_env_checker=True)
    if features == 4:
        return made
    scales = np.linspace(1, 2, features // 4, dtype=np.float32)[:, None]
    space = gymnasium.spaces.Box(-np.inf, np.inf, (features,))
    return gymnasium.wrappers.TransformObservation(made, lambda x: (scales * x).ravel(), space)
