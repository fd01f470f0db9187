"""SBX's SAC: its steps a second; or, if the order names `seeds`, their returns."""

from order import work  # isort: skip

from contextlib import closing, contextmanager
from functools import partial

import sbx
from environments import make
from sac_returns import print_returns
from serving import repeating, serve
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv


def model_for(work, seed):
    size = work["num_envs"] * work["rollout_steps"]
    model = sbx.SAC(
        "MlpPolicy",
        DummyVecEnv([partial(make, work["env"])] * work["num_envs"]),
        learning_rate=1e-3,  # as in the RL Baselines3 Zoo's settings for Pendulum
        batch_size=work["batch_size"],
        train_freq=work["rollout_steps"],
        gradient_steps=round(work["updates_per_step"] * size),
        policy_kwargs={"net_arch": work["widths"]},  # ReLU
        device=work["device"],
        seed=seed,
    )
    model.set_logger(Logger(None, []))  # or every call of `learn` would make a folder
    return model


@contextmanager
def prepared(work):
    model, steps = model_for(work, 0), 256

    def iterate():
        model.learn(steps, reset_num_timesteps=False)
        return steps

    with closing(model.env):
        iterate()  # past the steps in which it does not learn yet
        yield repeating(iterate)


def trained(work, seed):
    model = model_for(work, seed).learn(work["steps"])
    return lambda observation: model.predict(observation, deterministic=True)[0]


if "seeds" in work:
    print_returns(work, trained)
else:
    serve(lambda each: prepared(each | {"device": work["device"]}))
