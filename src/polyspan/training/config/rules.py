"""Defaults that follow an environment that is not built in, each with its reason."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from polyspan.policy.coding import Decoder, discrete_sizes
from polyspan.policy.picture import default_convolutions
from polyspan.training.config.profile import Profile

USUAL_GAMMA, SMALLEST_GAMMA, LARGEST_GAMMA = 0.99, 0.95, 0.998
USUAL_LAMBDA, SMALLEST_LAMBDA, LARGEST_LAMBDA = 0.95, 0.8, 0.97
SHORTEST_HORIZON_OF_COSTS = 10  # a horizon is 1 / (1 - γ): about how many later steps count
FEWEST_ROLLOUTS, SMALLEST_ROLLOUT, LARGEST_ROLLOUT = 100, 512, 2048
FEW_ACTIONS, USUAL_LOG_STD, SMALLEST_LOG_STD = 3, -0.5, -1.2
ENTROPY_BONUS = 0.01
MANY_STATES, RATE_WITH_MANY_STATES = 100, 3e-4
EPOCHS_WITH_CONVOLUTIONS = 4  # each costs far more than a perceptron's


class Choice(NamedTuple):
    """The `table` is "network", or says which algorithms it is for, as in `defaults.TASKS`."""

    table: str
    name: str
    value: Any
    reason: str


def choices(
    profile: Profile, steps: int | None, num_envs: int, *, convolutions: bool = True
) -> Iterator[Choice]:
    """Those of every rule.

    `steps` is the budget that rollouts are sized for, or None to leave their size alone.
    `convolutions` says whether the network may have them.
    """
    yield from for_episodes(profile)
    yield from for_actions(profile)
    if convolutions:
        yield from for_pictures(profile)
    yield from for_states(profile)
    yield from for_budget(profile, steps, num_envs)


def for_pictures(profile: Profile) -> Iterator[Choice]:
    if convolutions := default_convolutions(profile.observation_space):
        reason = "the observation holds a picture"
        yield Choice("network", "convolutions", [list(each) for each in convolutions], reason)
        yield Choice("proximal", "epochs", EPOCHS_WITH_CONVOLUTIONS, reason)


def for_states(profile: Profile) -> Iterator[Choice]:
    if _has_many_states(profile):
        reason = "there are many discrete states, and a rollout sees each only a few times"
        yield Choice("proximal", "learning_rate", RATE_WITH_MANY_STATES, reason)


def _has_many_states(profile: Profile) -> bool:
    return discrete_sizes(profile.observation_space).max(initial=0) >= MANY_STATES


def for_budget(profile: Profile, steps: int | None, num_envs: int) -> Iterator[Choice]:
    if steps and steps < FEWEST_ROLLOUTS * LARGEST_ROLLOUT and not _has_many_states(profile):
        size = max(SMALLEST_ROLLOUT, 2 ** int(math.log2(max(steps / FEWEST_ROLLOUTS, 1))))
        reason = f"the budget is small, so it updates every {size:,} steps"
        yield Choice("proximal", "rollout_steps", max(1, size // num_envs), reason)


def gamma_for_ending_cost(cost: float) -> float | None:
    """The γ at which failing does not pay, where it costs as much as `cost` ordinary steps.

    A policy gains by failing if the steps within its horizon cost more than that, so they may cost
    half as much. It is None if the horizon would be too short to control anything.
    """
    if cost < SHORTEST_HORIZON_OF_COSTS:
        return None
    return round(1 - 1 / max(cost / 2, SHORTEST_HORIZON_OF_COSTS), 2 if cost < 200 else 3)


def for_episodes(profile: Profile) -> Iterator[Choice]:
    """γ looks half an episode ahead, and λ trusts the critic beyond a tenth of one."""
    gamma, gae_lambda, reason = USUAL_GAMMA, USUAL_LAMBDA, "no time limit is known"
    if length := profile.episode_length:
        gamma = round(min(max(1 - 2 / length, SMALLEST_GAMMA), LARGEST_GAMMA), 3)
        gae_lambda = round(min(max(1 - 10 / length, SMALLEST_LAMBDA), LARGEST_LAMBDA), 2)
        reason = f"episodes last up to {length:,} steps"
    cost = profile.play.ending_cost if profile.play else None
    if cost and (safe := gamma_for_ending_cost(cost)) and safe < gamma:
        gamma, gae_lambda = safe, min(gae_lambda, round(2 * safe - 1, 2))
        reason = (
            f"all rewards are costs, and a failure costs as much as {cost:.0f} steps; a policy "
            "that looked further ahead would gain by failing early"
        )
    yield Choice("all", "gamma", gamma, reason)
    if gamma > USUAL_GAMMA:
        yield Choice("sac", "gamma", USUAL_GAMMA, "its critics would be slow to see any further")
    yield Choice("proximal", "gae_lambda", gae_lambda, reason)


def for_actions(profile: Profile) -> Iterator[Choice]:
    count = Decoder(profile.action_space).distribution.num_continuous
    if count == 0:
        reason = "the actions are discrete, and an option that is given up is not tried again"
        yield Choice("proximal", "entropy_bonus", ENTROPY_BONUS, reason)
    elif count > FEW_ACTIONS:
        # The variances of all actions add up to that of `FEW_ACTIONS` usual ones.
        log_std = max(USUAL_LOG_STD - math.log(count / FEW_ACTIONS) / 2, SMALLEST_LOG_STD)
        yield Choice(
            "network", "log_std", round(log_std, 1), f"the noise of {count} actions adds up"
        )
