"""PPO steps a second of Stable-Baselines3, its contributed algorithms or SBX."""

import order  # noqa: F401  # isort: skip

from contextlib import closing, contextmanager
from functools import partial

import torch
from baselines import environment, model_for
from serving import repeating, serve
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv


@contextmanager
def prepared(work):
    size = work["num_envs"] * work["rollout_steps"]
    makers = [partial(environment, work)] * work["num_envs"]
    # The forked processes only step their environments, so they never meet JAX's threads.
    kind = partial(SubprocVecEnv, start_method="fork") if work["subprocesses"] else DummyVecEnv
    with closing(kind(makers)) as envs:
        model = model_for(work, envs)

        def iterate():
            torch.set_num_threads(work["threads"])
            model.learn(size, reset_num_timesteps=False)
            return size

        if work["library"] == "SBX":
            iterate()  # its second iteration may compile too
        yield repeating(iterate)


serve(prepared)
