"""PPO steps a second of Stable-Baselines3 or SBX."""

import order  # noqa: F401  # isort: skip

from contextlib import closing, contextmanager
from functools import partial

import sbx
import stable_baselines3
import torch
from environments import make
from serving import repeating, serve
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

LIBRARIES = {"SB3": stable_baselines3, "SBX": sbx}


@contextmanager
def prepared(work):
    size = work["num_envs"] * work["rollout_steps"]
    makers = [partial(make, work["env"], work["features"])] * work["num_envs"]
    # The forked processes only step their environments, so they never meet JAX's threads.
    kind = partial(SubprocVecEnv, start_method="fork") if work["subprocesses"] else DummyVecEnv
    with closing(kind(makers)) as envs:
        model = LIBRARIES[work["library"]].PPO(
            "MlpPolicy",
            envs,
            n_steps=work["rollout_steps"],
            n_epochs=work["epochs"],
            batch_size=size // work["minibatches"],
            policy_kwargs={"net_arch": dict.fromkeys(("pi", "vf"), work["widths"])},  # tanh
            device=work["device"],
            seed=0,
        )
        model.set_logger(Logger(None, []))  # or every call of `learn` would make a folder

        def iterate():
            torch.set_num_threads(work["threads"])
            model.learn(size, reset_num_timesteps=False)
            return size

        if work["library"] == "SBX":
            iterate()  # its second iteration may compile too
        yield repeating(iterate)


serve(prepared)
