"""The residual policy that training starts from. It acts exactly as the controller does."""

from dataclasses import replace

import numpy as np

from polyspan.arrays import Array
from polyspan.policy.network import Layer
from polyspan.policy.policy import Policy
from polyspan.policy.residual import Residual, Sample
from polyspan.training.config import Settings
from polyspan.training.finetuning import NARROWEST
from polyspan.training.imitation.examples import Labelled, examples_of, probes_of
from polyspan.training.imitation.teacher import Teacher
from polyspan.training.imitation.untrained import untrained_policy

STEPS = 4000  # of the controller, for the normaliser
SAMPLE_STEPS, SAMPLE_NUMBERS = 100, 50_000  # the most that the policy keeps of one episode


def zero_correction(teacher: Teacher, settings: Settings, bound: Array) -> Policy:
    observation_space, action_space = teacher.spaces
    first = max(teacher.first_episodes, key=lambda episode: episode.length)
    length = min(first.length, SAMPLE_STEPS, max(SAMPLE_NUMBERS // observation_space.width, 2))
    sample = Sample(first.observations[:length].astype(float), first.actions[:length])
    # State that a few episodes do not show could still build up, if it were never reset.
    stateful = teacher.stateful or teacher.controller.has_state
    batched = None if stateful else teacher.batched
    residual = Residual(bound, stateful, sample, teacher.controller, batched)

    episodes = []
    for episode in teacher.collect(None, STEPS):
        inputs = np.hstack([episode.observations[:-1], teacher.actions_in(episode)])
        episodes.append(Labelled(inputs, np.zeros_like(episode.actions), None))
    spaces = residual.input_space(*teacher.spaces), residual.correction_space
    policy = untrained_policy(settings, *spaces, np.vstack([e.observations for e in episodes]))
    *hidden, (weight, bias) = policy.actor.layers
    log_std = policy.actor.log_std - NARROWEST  # as in any fine-tuning
    actor = policy.actor._replace(
        layers=(*hidden, Layer(np.zeros_like(weight), bias)), log_std=log_std
    )
    policy = replace(policy, actor=actor, probes=probes_of(examples_of(policy, episodes)))
    return replace(
        policy, observation_space=observation_space, action_space=action_space, residual=residual
    )
