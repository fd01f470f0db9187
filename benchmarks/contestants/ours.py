"""polyspan's PPO steps a second: ENV LANES ROLLOUT STEPS METHOD... `make:ID` is a factory."""

import json
import sys
import time
from functools import partial

import gymnasium

import polyspan as ps

name, lanes, rollout, steps, *methods = sys.argv[1:]
env = partial(gymnasium.make, name[5:]) if name.startswith("make:") else name
algo = ps.PPO(num_envs=int(lanes), rollout_steps=int(rollout), epochs=4, minibatches=4)
train = partial(ps.train, env, algo=algo, network=ps.MLP(), progress=False)

rates = {}
for method in methods:
    train(method=method, steps=3 * algo.num_envs * algo.rollout_steps)  # compiles
    start = time.perf_counter()
    # The whole call: opening environments, starting workers and choosing the point all count.
    taken = train(method=method, steps=int(steps)).history.steps
    rates[method] = taken / (time.perf_counter() - start)
print(json.dumps(rates))
