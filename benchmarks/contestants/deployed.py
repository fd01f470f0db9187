"""One step of a deployed policy: polyspan|sb3 make|start|act ENV FILE.

Both actors are 64×64 with tanh. `act` prints the least CPU seconds that a call took.
"""

import sys
import time
import timeit

import numpy as np

library, job, env, path = sys.argv[1:]

if library == "sb3":
    import torch
    from stable_baselines3 import PPO

    torch.set_num_threads(1)  # more threads only add CPU time
    if job == "make":
        PPO("MlpPolicy", env, policy_kwargs={"net_arch": [64, 64]}, device="cpu").save(path)
    model = PPO.load(path, device="cpu")
    space, act = model.observation_space, lambda x: model.predict(x, deterministic=True)
else:
    import polyspan as ps

    if job == "make":
        ps.train(env, steps=10_000, network=ps.MLP(actor=(64, 64)), progress=False).save(path)
    policy = ps.load(path)
    space, act = policy.observation_space, lambda x: policy.act(x)

observation = np.full(space.shape, 0.1, space.dtype)
act(observation)
if job == "act":
    rounds = timeit.repeat(lambda: act(observation), timer=time.process_time, number=100, repeat=50)
    print(min(rounds) / 100)
