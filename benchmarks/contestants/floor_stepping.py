"""Steps a second with random actions and no learner: `mujoco.batch`, or one Gymnasium process."""

from order import work  # isort: skip

import time

import numpy as np
from environments import make
from mujoco.batch import VecEnv

env, rng = make(work["env"], work["features"]), np.random.default_rng(0)
if hasattr(env.unwrapped, "model"):
    batch = VecEnv(env.unwrapped.model, work["lanes"])
    controls = batch.bind("ctrl")
    actions = rng.normal(0, 0.6, (work["steps"] // work["lanes"], *controls.shape)).clip(-1, 1)
    start = time.perf_counter()
    for index, action in enumerate(actions):
        if index % 100 == 0:
            batch.reset()
        controls[:] = action
        batch.step(nstep=env.unwrapped.frame_skip)
else:
    env.reset(seed=0)
    start = time.perf_counter()
    for action in rng.integers(env.action_space.n, size=work["steps"]).tolist():
        if any(env.step(action)[2:4]):
            env.reset()
print(work["steps"] / (time.perf_counter() - start))
