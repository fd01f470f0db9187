"""Stable-Baselines3 or SBX, with the settings of the RL Baselines3 Zoo's hyperparams/.

The clock stops while it is scored, without exploration.
"""

from order import work  # isort: skip

import json
import time

import stable_baselines3
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization

library, relu = stable_baselines3, torch.nn.ReLU
if work["library"] == "sbx":
    import sbx as library
    from jax.nn import relu
torch.set_num_threads(1)  # the faster, with minibatches of 64

NETWORK = dict(log_std_init=-2, ortho_init=False, activation_fn=relu, net_arch=[256, 256])
SETTINGS = {
    ("Pendulum-v1", "ppo"): dict(n_steps=1024, gamma=0.9, learning_rate=1e-3)
    | dict(use_sde=True, sde_sample_freq=4),
    ("Pendulum-v1", "sac"): dict(learning_rate=1e-3),
    ("HalfCheetah-v5", "ppo"): dict(n_steps=512, gamma=0.98, learning_rate=2.0633e-5, n_epochs=20)
    | dict(ent_coef=0.000401762, clip_range=0.1, gae_lambda=0.92, max_grad_norm=0.8)
    | dict(vf_coef=0.58096, policy_kwargs=NETWORK),
    ("HalfCheetah-v5", "sac"): dict(learning_starts=10_000),
}
race = work["env"], work["algo"]
env = make_vec_env(work["env"], 4 if race == ("Pendulum-v1", "ppo") else 1, seed=work["seed"])
paused = time.time()
fresh = make_vec_env(work["env"], 10, seed=1000)
paused = time.time() - paused
if race == ("HalfCheetah-v5", "ppo"):
    env, fresh = VecNormalize(env, gamma=0.98), VecNormalize(fresh, training=False)


class Judge(BaseCallback):
    began, due = work["began"] + paused, 0

    def _on_step(self):
        if (seconds := time.time() - self.began) < self.due:
            return True
        sync_envs_normalization(env, fresh)
        reached, _ = evaluate_policy(self.model, fresh, 10)
        print(json.dumps({"seconds": seconds, "return": float(reached)}))
        self.began, self.due = time.time() - seconds, min(seconds + work["cap"] / 20, work["cap"])
        return reached < work["goal"] and seconds < work["cap"]


kind = getattr(library, work["algo"].upper())
model = kind("MlpPolicy", env, seed=work["seed"], device=work["device"], **SETTINGS[race])
model.learn(10**6, Judge())
