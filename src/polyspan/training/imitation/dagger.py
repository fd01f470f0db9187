"""DAgger (Ross, Gordon and Bagnell, 2011): the copy acts, and the controller corrects it.

A copy that learned only from the controller's episodes would not know what to do after its own
first mistake. So each later round runs the copy, asks the controller what it would have done at
each step, and fits the copy to all the answers so far.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from polyspan.envs.episodes import Episode
from polyspan.policy.fidelity import Fidelity
from polyspan.policy.policy import Policy
from polyspan.seeds import reset_seeds, stream
from polyspan.training.config import Settings
from polyspan.training.imitation.examples import Labelled, actions_on, examples_of, probes_of
from polyspan.training.imitation.regression import Regression
from polyspan.training.imitation.teacher import Teacher, action_error
from polyspan.training.imitation.untrained import untrained_policy

ROUNDS = 8
UPDATES_PER_STEP, FEWEST_UPDATES = 0.2, 300  # in a round, for each step that it adds
MEASURING_SHARE = 0.25  # of the steps, for the copy's fresh episodes; the controller's are as many
FEWEST_EPISODES, MOST_EPISODES = 8, 200


def trained_copy(teacher: Teacher, settings: Settings, steps: int, rounds: Iterable[int]) -> Policy:
    """Each of the `rounds` takes an equal share of the `steps`."""
    share = math.ceil(steps / ROUNDS)
    updates = max(int(UPDATES_PER_STEP * share), FEWEST_UPDATES)
    episodes = _labelled(teacher, teacher.collect(None, share))
    observations = np.vstack([each.observations for each in episodes])
    copy = untrained_policy(settings, *teacher.spaces, observations)
    regression = Regression(copy, examples_of(copy, episodes), stream(settings.seed, "imitation"))
    for number in rounds:
        if number:
            episodes += _labelled(teacher, teacher.collect(copy, share))
        examples = examples_of(copy, episodes)
        copy = regression.fit(examples, updates)
    return replace(copy, probes=probes_of(examples), masked=teacher.envs.has_masks)


def measure(teacher: Teacher, copy: Policy, steps: int) -> Fidelity:
    """Both meet the same fresh starts."""
    count = MEASURING_SHARE * steps / teacher.episode_length
    seeds = reset_seeds(
        teacher.seed, "fidelity", int(np.clip(count, FEWEST_EPISODES, MOST_EPISODES))
    )
    own, copied = teacher.run(None, seeds), teacher.run(copy, seeds)
    own_returns, returns = (np.array([each.total for each in run]) for run in (own, copied))
    episodes = _labelled(teacher, copied)
    wanted = np.vstack([each.actions for each in episodes])
    given = actions_on(copy, examples_of(copy, episodes))
    return Fidelity(
        action_error=action_error(copy.action_space, wanted, given),
        controller_return=float(own_returns.mean()),
        copy_return=float(returns.mean()),
        standard_error=float((returns - own_returns).std(ddof=1)) / math.sqrt(len(seeds)),
        episodes=len(seeds),
        stateful=teacher.stateful,
        steps=teacher.steps,
    )


def _labelled(teacher: Teacher, episodes: Sequence[Episode]) -> list[Labelled]:
    """An episode is cut where the controller has no answer, as an MPC may not in a bad state."""
    found = []
    for episode in episodes:
        actions = teacher.actions_in(episode)
        if length := int(np.isfinite(actions).all(axis=1).cumprod().sum()):
            masks = None if episode.masks is None else episode.masks[:length]
            found.append(Labelled(episode.observations[:length], actions[:length], masks))
    return found
