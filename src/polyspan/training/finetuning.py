"""How a fine-tuning starts from a trained policy, and the settings that suit a new anchor."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.tasks import Task
from polyspan.envs.vec_env import VecEnv
from polyspan.policy.network import Actor, Layer
from polyspan.policy.policy import Policy
from polyspan.training.algorithms.ppo import Proximal
from polyspan.training.config import Settings
from polyspan.training.networks import MLP

# A trained policy's σ may have collapsed, and it could then find nothing new. Fine-tuning starts
# with a log σ of at least a new network's less this. More noise makes a policy more robust and
# less precise, so an anchor that specialises in one system gets less.
NARROWEST, NARROWEST_FOR_ONE_SYSTEM = 0.7, 1.2
LONG_EPISODE = 256  # steps; in a longer one, a mistake can spoil far more than γ lets PPO see
LEAST_GAMMA, LEAST_GAMMA_FOR_ONE_SYSTEM = 0.99, 0.98  # for a new anchor, on long episodes
# A new anchor whose budget pays for only a few large rollouts gets rollouts a quarter as long.
FEW_ROLLOUTS, LARGE_ROLLOUT, LONG_ROLLOUT = 400, 4096, 64
MOST_EPOCHS = 5  # over such a short rollout


def starting_weights(start: Policy, network: MLP, specialises: bool) -> Actor:
    """The member at the policy's point. It takes the same likeliest actions as before."""
    member = with_more_inputs(start, network.history).member
    least = network.log_std - (NARROWEST_FOR_ONE_SYSTEM if specialises else NARROWEST)
    return member._replace(log_std=np.maximum(member.log_std, least))


def for_new_anchor(
    settings: Settings, task: Task, limit: int | None, steps: int, given: Collection[str] = ()
) -> Settings:
    """The settings for fine-tuning an anchor in so many `steps`, on episodes up to `limit` long.

    The algorithm's settings that are named in `given` are the user's choice, and stay.
    """
    algo, changes = settings.algo, dict[str, Any]()
    if not isinstance(algo, Proximal):
        return settings
    if (limit or 0) > LONG_EPISODE and "gamma" not in given:
        least = LEAST_GAMMA if task.varies else LEAST_GAMMA_FOR_ONE_SYSTEM
        changes["gamma"] = max(algo.gamma, least)
    size = algo.num_envs * algo.rollout_steps
    is_large = size >= LARGE_ROLLOUT and algo.rollout_steps >= LONG_ROLLOUT
    is_free = {"num_envs", "rollout_steps", "minibatches", "epochs"}.isdisjoint(given)
    if is_large and is_free and settings.steps and steps < FEW_ROLLOUTS * size:
        changes["rollout_steps"] = algo.rollout_steps // 4
        changes["minibatches"] = min(max(algo.minibatches // 2, 1), LARGE_ROLLOUT // 8)
        changes["epochs"] = min(algo.epochs, MOST_EPOCHS)
    return replace(settings, algo=replace(algo, **changes))


def may_cut(settings: Settings, envs: VecEnv) -> bool:
    """Whether episodes may be cut short. Only our own simulators can be reset in mid-episode."""
    in_steps = settings.steps and settings.algo.rollout_steps
    return bool(envs.restorable and in_steps and (envs.limit or 0) > LONG_EPISODE)


def with_more_inputs(policy: Policy, history: int) -> Policy:
    """The same members, with weights of zero for a longer history and for constant features.

    The normaliser hides a feature that was constant in training. With its weights at zero, a
    fine-tuning can scale it and learn from it, and these members still act as they did.
    """
    old, new = policy.step, replace(policy.step, history=history)
    added = new.input_size - old.input_size
    actor = with_input_gains(policy, policy.normaliser.scale[:, 0] != 0, added)
    probes = np.insert(policy.probes, [old.features + old.history_size] * added, 0, axis=0)
    return replace(policy, actor=actor, probes=probes, history_length=history)


def with_input_gains(policy: Policy, gains: Array, added: int = 0) -> Actor:
    """Anchors that see each feature times its gain (features,), in the history too.

    Pixels keep their size. `added` more inputs, with weights of zero, follow the history.
    """
    step, actor = policy.step, policy.actor
    past_step = np.concatenate([gains, np.ones(step.distribution.size)])
    gains = np.concatenate([gains, np.tile(past_step, step.history)])
    gains = step.picture.others(np, gains) if step.picture else gains

    def changed(layers: tuple[Layer, ...]) -> tuple[Layer, ...]:
        first, *rest = layers
        # What the GRU and the convolutions give comes before these inputs.
        weight = first.weight * np.append(np.ones(first.weight.shape[2] - len(gains)), gains)
        weight = np.pad(weight.astype(np.float32), ((0, 0), (0, 0), (0, added)))
        return first._replace(weight=weight), *rest

    return actor._replace(layers=changed(actor.layers), gru=actor.gru and changed(actor.gru))
