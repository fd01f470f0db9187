"""A search whose episodes the caller runs: ask for a trial, tell its result."""

import itertools
import math
import numbers
import sys
import traceback
import warnings
from collections import Counter
from dataclasses import replace
from types import FrameType
from typing import Annotated, Any

import numpy as np

from polyspan.adaptation.strategies import STRATEGIES, Strategy, point_scores
from polyspan.adaptation.trial import Trial
from polyspan.errors import InputError, SimulationError
from polyspan.policy.policy import Policy, as_policy
from polyspan.seeds import stream
from polyspan.settings import Range, Seed, checked
from polyspan.storage import PathLike

MAX_TRIALS = 4096
BARELY_DIFFERENT = 0.01  # in `Policy.behaviour_distance`
CLEAR_GAIN = 0.02  # as a share of the unadapted result, or of a typical return if that is more


class SearchWarning(UserWarning):
    """The search is unlikely to help, or did not."""


class Search:
    """Find the best member of `policy`'s subspace in exactly `episodes` trials.

    Args:
        policy: A policy, a policy file or a run folder.
        episodes: The number of trials. The first is the unadapted policy.
        strategy: A name or a `Strategy`.
        seed: For a strategy that draws points.
        minimise: Whether the values told are costs.
        shared_starts: Whether trials with the same `repeat` start in the same state, so that
            their differences are not luck.
    """

    def __init__(
        self,
        policy: Policy | PathLike,
        episodes: int = 10,
        *,
        strategy: str | Strategy = "grid",
        seed: int = 0,
        minimise: bool = False,
        shared_starts: bool = False,
    ) -> None:
        self.policy, self.strategy = as_policy(policy), STRATEGIES.make(strategy)
        self.episodes: int = checked("episodes", episodes, Annotated[int, Range(1, MAX_TRIALS)])
        self.seed: int = checked("seed", seed, Seed)
        self.minimise, self.shared_starts = minimise, shared_starts
        self.notes: list[str] = []
        self.typical = 0.0  # the size of a return, if the caller knows it
        self._trials, self._told = [Trial(0, self.policy, 0)], 0
        self._repeats = Counter([self.policy.point.tobytes()])
        if self.policy.domain.anchors == 1:
            self.note("This policy has one member, so a search cannot change it.")
        elif (distance := self.policy.behaviour_distance()) < BARELY_DIFFERENT:
            self.note(
                f"The members barely differ (behaviour distance {distance:.4f}), "
                "so a search is unlikely to help."
            )

    @property
    def done(self) -> bool:
        return self._told == self.episodes

    @property
    def trials(self) -> tuple[Trial, ...]:
        """The trials that have been told."""
        return tuple(trial for trial in self._trials if trial.told)

    def ask(self) -> Trial:
        """The next trial. Until it is told, asking again gives the same one."""
        return self.ask_all()[0]

    def ask_all(self) -> list[Trial]:
        """Every trial that can run now, for callers who run several at once."""
        if self.done:
            raise InputError(f"all {self.episodes} trials are told; the result is in `best`")
        if self._told == len(self._trials):
            rng = stream(self.seed, "search", self._told)
            points = self.strategy.propose(self.policy, self._as_returns(), self.episodes, rng)
            if np.ndim(points) != 2 or not np.size(points):
                raise InputError("a strategy must propose a matrix with a column for each point")
            for point in np.transpose(points)[: self.episodes - self._told]:
                member = self.policy.at(point)
                key = member.point.tobytes()
                self._trials.append(Trial(len(self._trials), member, self._repeats[key]))
                self._repeats[key] += 1
        return [trial for trial in self._trials if not trial.told]

    def tell(self, trial: Trial, value: Any = None, *, failed: bool = False) -> None:
        """Record a trial's return (or cost), or that it failed, as a NaN or an infinity did."""
        known = isinstance(trial, Trial) and trial.number < len(self._trials)
        if not known or self._trials[trial.number].policy is not trial.policy:
            raise InputError("this trial did not come from this search's `ask`")
        if self._trials[trial.number].told:
            raise InputError(f"trial {trial.number} is already told")
        number = np.asarray(value).item() if np.size(value) == 1 else value
        if not failed and (isinstance(number, bool) or not isinstance(number, numbers.Real)):
            raise InputError(f"tell takes one number or failed=True, not {value!r:.80}")
        failed = failed or not math.isfinite(number)
        self._trials[trial.number] = replace(
            trial, value=None if failed else float(number), failed=failed
        )
        self._told += 1
        if self.done and self.policy.domain.anchors > 1 and not self._clear_gain():
            self.note("No member did clearly better than the unadapted policy.")

    @property
    def best(self) -> Policy:
        """The policy at the best point so far. A point that ever failed never wins."""
        if not self._told:
            return self.policy
        winner = self.strategy.choose(self._sound())
        if winner is None:
            raise SimulationError(f"every point failed in the {self._told} trials told")
        return winner.policy

    def _as_returns(self) -> list[Trial]:
        if not self.minimise:
            return list(self.trials)
        return [t if t.value is None else replace(t, value=-t.value) for t in self.trials]

    def _sound(self) -> list[Trial]:
        failures = {trial.point.tobytes() for trial in self._trials if trial.failed}
        return [trial for trial in self._as_returns() if trial.point.tobytes() not in failures]

    def _clear_gain(self) -> bool:
        scores = point_scores(self._sound())
        if not scores:
            return False
        first = next(iter(scores))
        if first.number:  # the unadapted policy failed, and another did not
            return True
        gain = max(scores.values()) - scores[first]
        if gain <= CLEAR_GAIN * max(abs(first.value or 0), self.typical):
            return False
        return self.shared_starts or gain > 3 * _noise(scores)

    def note(self, text: str) -> None:
        """Warn, and keep the text in `notes`."""
        self.notes.append(text)
        inside = itertools.takewhile(_is_ours, traceback.walk_stack(sys._getframe()))
        warnings.warn(text, SearchWarning, stacklevel=1 + len(list(inside)))


def _is_ours(call: tuple[FrameType, int]) -> bool:
    return call[0].f_globals.get("__name__", "").startswith("polyspan.")


def _noise(scores: dict[Trial, float]) -> float:
    """About the noise of one trial: the smaller of two estimates, which both err upwards."""
    points, values = np.array([trial.point for trial in scores]), np.array(list(scores.values()))
    nearest = [np.abs(points - point).sum(axis=1).argsort()[1] for point in points]
    between_neighbours = float(np.median(np.abs(values - values[nearest])))
    design = np.column_stack([np.ones(len(points)), points])
    slopes, _, rank, _ = np.linalg.lstsq(design, values, rcond=1e-9)
    if len(values) - rank < 2:
        return between_neighbours
    off_the_trend = np.linalg.norm(values - design @ slopes) / math.sqrt(len(values) - rank)
    return min(between_neighbours, float(off_the_trend))
