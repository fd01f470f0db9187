"""The mean return that Stable-Baselines3's PPO reaches."""

from order import work  # isort: skip

import json
from functools import partial

import torch
from baselines import environment, model_for
from environments import mean_return
from stable_baselines3.common.vec_env import DummyVecEnv

torch.set_num_threads(1)
envs = DummyVecEnv([partial(environment, work)] * work["num_envs"])
model = model_for(work, envs, **work["settings"]).learn(work["steps"])


def act(observation, mask):
    return model.predict(observation, deterministic=True)[0]


print(json.dumps(mean_return(work["env"], lambda: act)))
