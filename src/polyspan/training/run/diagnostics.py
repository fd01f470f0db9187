"""Signs that a run is failing. Each is reported once, as a warning, and changes no number."""

import math
import warnings
from collections import deque
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from polyspan.errors import TrainingWarning
from polyspan.policy.distribution import Distribution
from polyspan.training.config.rules import gamma_for_ending_cost
from polyspan.training.iteration import Outcomes
from polyspan.training.transitions import Transitions

WINDOW = 50  # episodes
SHORTER = 0.6  # of the longest mean length so far
AT_ONCE = 2  # steps; episodes this short leave nothing to control
MOST = 0.8  # of a window's episodes
WORSE = 1.2  # a last step that costs this many times an ordinary one is a failure
LATE = 0.8  # of the budget; a policy that has met nothing by then has no time left to learn it
FEWEST_STEPS, LONG_EPISODE = 200, 20_000  # of one environment
SATURATED, SATURATED_ROWS = 0.97, 10  # this share of the steps, in so many rows in a row
AT_BOUND = 0.99  # of an action that is scaled to [-1, 1]
NEARER_TO_THE_GOAL = (
    "Reward progress towards the goal, start some episodes nearer to it, or start from a "
    "controller that reaches it."
)


class Diagnostics:
    def __init__(self, gamma: float, num_envs: int, reaches_limit: bool = False) -> None:
        """`reaches_limit` says that the run is long enough for a time limit to end episodes."""
        self.gamma, self.num_envs, self.reaches_limit = gamma, num_envs, reaches_limit
        self.reported: set[str] = set()
        # The last reward of each of the latest episodes, or NaN where a time limit ended it.
        self.final_rewards: deque[float] = deque(maxlen=WINDOW)
        self.steps, self.ordinary_steps, self.ordinary_total = 0, 0, 0.0  # ordinary: not terminal
        self.lowest, self.highest, self.terminations = math.inf, -math.inf, 0
        self.steps_since_end = 0  # of any episode, counted in whole rollouts
        self.longest = 0.0  # the mean length of a window of episodes
        self.saturated_rows = 0

    def check_episodes(self, outcomes: Outcomes, lengths: Sequence[int], progress: float) -> None:
        """`lengths` are those of all episodes so far, and `progress` is the share of the budget."""
        if not outcomes.valid.any():
            return
        self._count(outcomes)
        if len(lengths) >= WINDOW:
            first, recent = fmean(lengths[:WINDOW]), fmean(lengths[-WINDOW:])
            self.longest = max(self.longest, first, recent)
            self._check_early_endings(recent)
        age = self.steps_since_end // self.num_envs
        is_late = progress >= LATE and self.steps >= FEWEST_STEPS * self.num_envs
        is_long = age >= LONG_EPISODE or (is_late and self.steps_since_end > self.steps / 2)
        if is_long and not self.reaches_limit:
            self._check_endless(age, any_ended=bool(lengths or self.final_rewards))
        elif is_late and lengths and not self.terminations and self.lowest == self.highest <= 0:
            self._report(
                "no signal",
                f"Every step so far has paid {self.highest:g}, and only the time limit has ended "
                "episodes, so the policy has had nothing to learn from. " + NEARER_TO_THE_GOAL,
            )

    def check_actions(
        self, distribution: Distribution, sample: Transitions, residual: bool = False
    ) -> None:
        """Look at the likeliest actions in a `sample` of the latest rollout, once for each row.

        Those of a `residual` policy are its corrections.
        """
        bounded = np.array(distribution.bounded, bool)
        if not (bounded.any() and sample.valid.any()):
            return
        means = distribution.means(sample.outputs)[bounded][:, sample.valid]
        actions = np.tanh(means) if distribution.squashed else means
        saturated = int(((np.abs(actions) >= AT_BOUND).mean(axis=1) >= SATURATED).sum())
        # A good gait may well hold one of several joints at its bound.
        self.saturated_rows = self.saturated_rows + 1 if 2 * saturated >= bounded.sum() else 0
        # A policy that wants to fail does so at full effort, and wider bounds are no remedy.
        if self.saturated_rows != SATURATED_ROWS or "early endings" in self.reported:
            return
        if residual:
            self._report(
                "saturated",
                f"The correction is at its bound in at least {SATURATED:.0%} of the steps, so the "
                "bound limits what the policy can gain. Raise `residual` if that is safe, or "
                "retune the controller.",
            )
        else:
            which = (
                "The action is"
                if len(bounded) == 1
                else f"{saturated} of the {len(bounded)} continuous actions are"
            )
            self._report(
                "saturated",
                f"{which} saturated: at a bound in at least {SATURATED:.0%} of the steps. Unless "
                "full effort all the time is right, widen the bounds of the action space, or make "
                "the reward charge for large actions. If the return has also fallen, lower "
                "algo.learning_rate.",
            )

    def _count(self, outcomes: Outcomes) -> None:
        rewards, terminated, truncated, valid = outcomes
        ended, ordinary = (terminated | truncated) & valid, rewards[valid & ~terminated]
        finals = np.where(terminated[ended], rewards[ended], np.nan)
        self.final_rewards.extend(finals[-WINDOW:].tolist())
        self.terminations += int(np.count_nonzero(terminated & valid))
        self.steps += int(np.count_nonzero(valid))
        self.steps_since_end = 0 if ended.any() else self.steps_since_end + int(valid.sum())
        self.ordinary_steps += len(ordinary)
        self.ordinary_total += float(ordinary.sum(dtype=float))
        self.lowest = min(self.lowest, float(rewards[valid].min()))
        self.highest = max(self.highest, float(rewards[valid].max()))

    @property
    def _ordinary_reward(self) -> float:
        return self.ordinary_total / max(self.ordinary_steps, 1)

    def _check_endless(self, age: int, any_ended: bool) -> None:
        """Episodes rightly stop ending once a policy has learned not to fail."""
        finals, ordinary = np.array(self.final_rewards), self._ordinary_reward
        if not any_ended:
            self._report(
                "endless",
                f"No episode has ended after {age:,} steps in each instance of the environment, so "
                "there is no return to show, and the policy meets few start states. Give the "
                "environment a time limit, for example with gymnasium.wrappers.TimeLimit. If it "
                "has a longer one, raise steps or lower algo.num_envs.",
            )
        elif ordinary < 0 and len(finals) and (finals >= self.highest).mean() >= MOST:
            self._report(
                "endless",
                f"Episodes no longer end: none has in the last {age:,} steps of each instance of "
                "the environment, so the policy seems to have lost its way to the goal. Give the "
                "environment a time limit. " + NEARER_TO_THE_GOAL,
            )

    def _check_early_endings(self, length: float) -> None:
        """Shorter episodes are right where the end is a goal, as in Acrobot.

        A goal's step pays no worse than the others, and a failure's does.
        """
        ordinary = self._ordinary_reward
        if ordinary >= 0 or length > SHORTER * self.longest or len(self.final_rewards) < WINDOW:
            return
        finals = np.array(self.final_rewards)
        failures = finals < (0 if length <= AT_ONCE else WORSE * ordinary)
        if failures.mean() < MOST:
            return
        remedy = "Add a constant to every reward so that a step pays more than nothing"
        if self.gamma < 1:
            penalty = -2 * ordinary / (1 - self.gamma)
            remedy += f", or give a failure a penalty of about {float(f'{penalty:.1g}'):,g}"
        gamma = gamma_for_ending_cost(float(np.median(finals[failures])) / ordinary)
        if gamma and gamma < self.gamma:
            remedy += f", or set algo.gamma={gamma:g}"
        self._report(
            "early endings",
            f"Episodes are ending ever sooner: they last {length:.3g} steps now, and lasted "
            f"{self.longest:.3g}. The rewards are negative, so the policy may be learning to fail "
            f"early, which stops the costs. {remedy}.",
        )

    def _report(self, sign: str, message: str) -> None:
        if sign not in self.reported:
            self.reported.add(sign)
            warnings.warn(message, TrainingWarning, stacklevel=2)
