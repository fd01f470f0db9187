"""rejax on Pendulum, with the settings of its configs/gymnax/pendulum.yaml.

It keeps its actor at each of its evaluation points. They are scored afterwards, without
exploration, and it is charged for its start-up and for the training up to the first good one.
"""

from order import work  # isort: skip

import json
import time

import jax
import rejax

SWISH = {"activation": "swish"}
SETTINGS = {
    "ppo": dict(agent_kwargs=SWISH, num_envs=100, num_steps=100, num_epochs=10, num_minibatches=10)
    | dict(learning_rate=1e-3, max_grad_norm=10, gamma=0.995, ent_coef=0.0, eval_freq=10_000)
    | dict(total_timesteps=1_200_000),  # eight times its own budget, which falls short
    "sac": dict(agent_kwargs=SWISH, num_envs=1, buffer_size=10_000, fill_buffer=256, batch_size=256)
    | dict(learning_rate=0.01, gamma=0.99, polyak=0.98, total_timesteps=10_000, eval_freq=100),
}
algo = rejax.get_algo(work["algo"]).create(
    env=work["env"],
    normalize_observations=True,
    skip_initial_evaluation=True,
    **SETTINGS[work["algo"]],
)
algo = algo.replace(eval_callback=lambda _, state, __: (state.actor_ts.params, state.obs_rms_state))
key = jax.random.PRNGKey(work["seed"])
train = jax.jit(algo.train).lower(key).compile()
compiled = time.time()
_, actors = jax.block_until_ready(train(key))
training = time.time() - compiled


def likeliest(actor, inputs):
    mean = actor._action_dist(inputs).mean()
    return mean if work["algo"] == "ppo" else actor.action_scale * jax.numpy.tanh(mean)


def score(kept):
    def act(observation, _):
        inputs = algo.normalize_obs(kept[1], observation)[None]
        return algo.actor.apply(kept[0], inputs, method=likeliest).squeeze()

    return rejax.evaluate.evaluate(act, key, algo.env, algo.env_params, 20, 200)[1].mean()


returns = jax.lax.map(score, actors).tolist()
first = next((i for i, each in enumerate(returns) if each >= work["goal"]), len(returns) - 1)
seconds = compiled - work["began"] + training * (first + 1) / len(returns)
print(json.dumps({"seconds": seconds, "return": returns[first]}))
