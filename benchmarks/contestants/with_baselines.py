"""PPO steps a second of Stable-Baselines3 or SBX, in each of several set-ups."""

from order import work  # isort: skip

import json
import os
import time
from functools import partial

import torch
from environments import make
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

name, library, lanes, rollout = (work[key] for key in ("env", "library", "lanes", "rollout"))
makers = [partial(make, name, work["features"])] * lanes
envs = {"in process": DummyVecEnv(makers)}
if name != "CartPole-v1":  # where processes are several times slower
    envs["subprocesses"] = SubprocVecEnv(makers, start_method="fork")  # before JAX starts

if library == "sbx":
    from sbx import PPO
else:
    from stable_baselines3 import PPO

rates = []
for where, env in envs.items():
    setups = {(1, work["device"])}
    if (library, where) == ("sb3", "in process"):
        setups |= {(1, "cpu"), (os.cpu_count(), "cpu")}
    for threads, device in setups:
        torch.set_num_threads(threads)
        model = PPO(
            "MlpPolicy",
            env,
            n_steps=rollout,
            n_epochs=work["epochs"],
            batch_size=lanes * rollout // work["minibatches"],
            policy_kwargs={"net_arch": dict.fromkeys(("pi", "vf"), work["widths"])},  # tanh
            device=device,
            seed=0,
        )
        model.learn(lanes * rollout)  # compiles
        start = time.perf_counter()
        model.learn(work["steps"])
        rates.append(model.num_timesteps / (time.perf_counter() - start))
    env.close()
print(json.dumps(rates))
