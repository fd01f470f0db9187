"""Steps a second of a MuJoCo task with random actions and no learner, on `mujoco.batch`."""

from contextlib import contextmanager

import numpy as np
from environments import make
from mujoco.batch import Batch
from serving import repeating, serve

from polyspan.cores import usable_cores

EPISODE_STEPS = 100


@contextmanager
def prepared(work):
    env = make(work["env"]).unwrapped
    batch = Batch(env.model, work["num_envs"], usable_cores())
    controls = batch.bind("ctrl")
    actions = np.random.default_rng(0).normal(0, 0.6, (EPISODE_STEPS, *controls.shape)).clip(-1, 1)

    def episode():
        batch.reset()
        for action in actions:
            controls[:] = action
            batch.step(nstep=env.frame_skip)
        return EPISODE_STEPS * work["num_envs"]

    yield repeating(episode)


serve(prepared)
