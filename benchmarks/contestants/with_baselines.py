"""PPO steps a second of Stable-Baselines3 or SBX by set-up: ENV LANES ROLLOUT STEPS sb3|sbx."""

import json
import os
import sys
import time
from functools import partial

import gymnasium
import torch
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

name, library = sys.argv[1].removeprefix("make:"), sys.argv[5]
lanes, rollout, steps = map(int, sys.argv[2:5])
makers = [partial(gymnasium.make, name, disable_env_checker=True)] * lanes
envs = {"in process": DummyVecEnv(makers)}
if name != "CartPole-v1":  # where processes are several times slower
    envs["subprocesses"] = SubprocVecEnv(makers, start_method="fork")  # before JAX starts

if library == "sbx":
    from sbx import PPO
else:
    from stable_baselines3 import PPO

rates = {}
for where, env in envs.items():
    for threads in {1, os.cpu_count()} if (library, where) == ("sb3", "in process") else {1}:
        torch.set_num_threads(threads)
        model = PPO(
            "MlpPolicy",
            env,
            n_steps=rollout,
            n_epochs=4,
            batch_size=lanes * rollout // 4,
            policy_kwargs={"net_arch": {"pi": [64, 64], "vf": [64, 64]}},  # tanh in both
            device="cpu",
            seed=0,
        )
        model.learn(lanes * rollout)  # compiles
        start = time.perf_counter()
        model.learn(steps)
        label = f"{where}, {threads} thread(s)" if library == "sb3" else where
        rates[label] = model.num_timesteps / (time.perf_counter() - start)
    env.close()
print(json.dumps(rates))
