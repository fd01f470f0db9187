"""rejax's PPO steps a second, after compiling; or, if the order names `seeds`, those once."""

from order import work  # isort: skip

from contextlib import contextmanager
from functools import partial

import jax
import numpy as np
from gymnax.environments import CartPole, spaces
from rejax import PPO
from serving import repeating, serve


def wide_cartpole(copies):
    class Wide(CartPole):
        """Its observation is the state at many scales."""

        def get_obs(self, state, params=None, key=None):
            scales = np.linspace(1, 2, copies, dtype=np.float32)[:, None]
            return (scales * super().get_obs(state)).ravel()

        def observation_space(self, params):
            return spaces.Box(-np.inf, np.inf, (4 * copies,))

    return Wide()


def algorithm(work):
    return PPO.create(
        env=wide_cartpole(work["features"] // 4) if work["features"] > 4 else work["env"],
        num_envs=work["num_envs"],
        num_steps=work["rollout_steps"],
        num_epochs=work["epochs"],
        num_minibatches=work["minibatches"],
        total_timesteps=work["steps"],
        eval_freq=work["steps"],
        skip_initial_evaluation=True,
        agent_kwargs={"activation": "tanh", "hidden_layer_sizes": work["widths"]},
    ).replace(eval_callback=lambda *_: ())


@contextmanager
def prepared(work):
    """Making the first train state is not timed."""
    algo = algorithm(work)
    first = jax.jit(algo.init_state)(jax.random.PRNGKey(0))
    train = jax.jit(lambda state: algo.train(train_state=state)[0])
    yield repeating(lambda: int(jax.block_until_ready(train(first)).global_step))


if "seeds" in work:
    train = algorithm(work).train
    train = jax.vmap(train) if work["at_once"] else partial(jax.lax.map, train)
    states, _ = jax.jit(train)(jax.random.split(jax.random.PRNGKey(0), work["seeds"]))
    print(int(states.global_step.sum()))
else:
    serve(prepared)
