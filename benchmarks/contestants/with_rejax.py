"""rejax's PPO steps a second, after compiling."""

from order import work  # isort: skip

import time
from functools import partial

import jax
import numpy as np
from gymnax.environments import CartPole, spaces
from rejax import PPO

copies = work["features"] // 4


class Wide(CartPole):
    """Its observation is the state at many scales."""

    def get_obs(self, state, params=None, key=None):
        scales = np.linspace(1, 2, copies, dtype=np.float32)[:, None]
        return (scales * super().get_obs(state)).ravel()

    def observation_space(self, params):
        return spaces.Box(-np.inf, np.inf, (4 * copies,))


algo = PPO.create(
    env=Wide() if copies > 1 else work["env"],
    num_envs=work["lanes"],
    num_steps=work["rollout"],
    num_epochs=work["epochs"],
    num_minibatches=work["minibatches"],
    total_timesteps=work["steps"],
    eval_freq=work["steps"],
    skip_initial_evaluation=True,
    agent_kwargs={"activation": "tanh", "hidden_layer_sizes": work["widths"]},
).replace(eval_callback=lambda *_: ())
key, train = jax.random.PRNGKey(0), algo.train
if "seeds" in work:
    key = jax.random.split(key, work["seeds"])
    train = jax.vmap(train) if work["at_once"] else partial(jax.lax.map, train)
train = jax.jit(train).lower(key).compile()

start = time.perf_counter()
state, _ = jax.block_until_ready(train(key))
print(int(state.global_step.sum()) / (time.perf_counter() - start))
