"""What the training of one policy leaves: its arrays, some transitions, and then a `Policy`."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from polyspan.arrays import Array
from polyspan.envs.residual import ResidualVecEnv
from polyspan.envs.vec_env import VecEnv
from polyspan.policy.distribution import EXCLUDED
from polyspan.policy.network import Actor
from polyspan.policy.normaliser import Normaliser
from polyspan.policy.policy import Policy
from polyspan.policy.step import PolicyStep
from polyspan.training.iteration import TrainState
from polyspan.training.model import Model
from polyspan.training.transitions import Transitions

SAMPLES, SAMPLE_SIZE = 8, 128  # so many transitions are kept from each of the last logged rollouts
SAMPLED_PIXELS = 2**17  # fewer transitions are kept, if their pictures would hold more than this
PROBES = 128  # inputs that a policy keeps, to compare its members on


class Trained(NamedTuple):
    """The arrays of a trained policy, and some of its last transitions."""

    actor: Actor
    normaliser: Normaliser
    sample: Transitions

    @classmethod
    def of(
        cls, model: Model, state: TrainState, samples: Sequence[Transitions], start: Policy | None
    ) -> "Trained":
        """`start` is the policy that was fine-tuned, if any."""
        parameters = jax.tree.map(np.array, state.learner.actor.parameters)
        actor = jax.tree.map(np.array, model.method.actor(parameters))
        normaliser = Normaliser(*(np.array(x, float) for x in state.scaling.normaliser))
        if start:  # a compiled program has rounded the frozen part to float32
            old, frozen = start.normaliser, start.normaliser.scale != 0
            mean = np.where(frozen, old.mean, normaliser.mean)
            normaliser = Normaliser(mean, np.where(frozen, old.scale, normaliser.scale), old.clip)
        sample = jax.tree.map(lambda *parts: np.concatenate(parts, axis=-1), *samples)
        valid = sample.valid
        return cls(actor, normaliser, jax.tree.map(lambda x: x[..., valid], sample))

    def policy(self, model: Model, envs: VecEnv, large_bounds: bool) -> Policy:
        domain, picture = model.method.domain, model.step.picture
        policy = Policy(
            actor=self.actor,
            activation=model.activation,
            normaliser=self.normaliser,
            observation_space=envs.observation_space,
            action_space=envs.action_space,
            domain=domain,
            point=domain.centre,
            probes=self.sample.inputs[:, :PROBES],
            history_length=model.step.history,
            large_bounds=large_bounds,
            convolutions=picture.convolutions if picture else (),
            squashed=model.distribution.squashed,
            # A resumed run may never reset its environments, but its samples show the masks.
            masked=envs.has_masks or bool((self.sample.outputs <= EXCLUDED).any()),
        )
        return envs.joined(policy) if isinstance(envs, ResidualVecEnv) else policy


def sample_size(step: PolicyStep) -> int:
    if not step.picture:
        return SAMPLE_SIZE
    return min(SAMPLE_SIZE, max(1, SAMPLED_PIXELS // step.picture.pixels))


def empty_samples(model: Model, action_width: int) -> tuple[Transitions, ...]:
    """Samples with no valid transition, which give a checkpoint's arrays their shapes."""

    def zeros(*rows: int, dtype: type = np.float32) -> Array:
        return np.zeros((*rows, sample_size(model.step)), dtype)

    inputs, distribution = model.step.input_size, model.distribution
    empty = Transitions(
        inputs=zeros(inputs),
        next_inputs=zeros(inputs),
        points=zeros(model.method.domain.size),
        outputs=zeros(distribution.size + distribution.num_continuous),
        actions=zeros(action_width),
        rewards=zeros(),
        terminated=zeros(dtype=bool),
        truncated=zeros(dtype=bool),
        valid=zeros(dtype=bool),
    )
    return (empty,) * SAMPLES
