"""rejax's PPO steps a second after compiling: ENV LANES ROLLOUT STEPS [pinned]."""

import json
import os
import sys
import time

name, lanes, rollout, steps, *pinned = sys.argv[1:]
if pinned and hasattr(os, "sched_setaffinity"):  # XLA can be faster on one core than on several
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})

import jax  # noqa: E402
from rejax import PPO  # noqa: E402

algo = PPO.create(
    env=name,
    num_envs=int(lanes),
    num_steps=int(rollout),
    num_epochs=4,
    num_minibatches=4,
    total_timesteps=int(steps),
    eval_freq=int(steps),
    skip_initial_evaluation=True,
    agent_kwargs={"activation": "tanh", "hidden_layer_sizes": (64, 64)},
).replace(eval_callback=lambda *_: ())
key = jax.random.PRNGKey(0)
train = jax.jit(algo.train).lower(key).compile()

start = time.perf_counter()
state, _ = jax.block_until_ready(train(key))
rate = int(state.global_step) / (time.perf_counter() - start)
print(json.dumps({"one core" if pinned else "all cores": rate}))
