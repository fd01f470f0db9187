"""All the trials of a search: those that are proposed, handed out, told and vetoed."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from polyspan.adaptation.planner import Proposal
from polyspan.adaptation.trial import Trial
from polyspan.errors import InputError


@dataclass
class TrialList:
    """A trial's number is its position."""

    items: list[Trial]
    handed_out: int = 0  # trials go out in order, and a strategy may propose ahead

    def __post_init__(self) -> None:
        self.told = sum(trial.told for trial in self.items)

    def __iter__(self) -> Iterator[Trial]:
        return iter(self.items)

    @property
    def pending(self) -> tuple[Trial, ...]:
        return tuple(trial for trial in self.items[: self.handed_out] if not trial.settled)

    @property
    def all_settled(self) -> bool:
        return all(trial.settled for trial in reversed(self.items))

    def add(self, proposals: Iterable[Proposal], vetoed: bool = False) -> None:
        repeats = Counter(trial.point.tobytes() for trial in self.items)
        for policy, repeat, predicted, distance in proposals:
            key = policy.point.tobytes()
            trial = Trial(len(self.items), policy, repeats[key] if repeat is None else repeat)
            self.items.append(replace(trial, predicted=predicted, distance=distance))
            repeats[key] += 1
            if vetoed:
                self.veto(trial)

    def hand_out(self, most: int) -> list[Trial]:
        trials = [trial for trial in self.items if not trial.settled][:most]
        self.handed_out = max(self.handed_out, trials[-1].number + 1)
        return trials

    def current(self, trial: Trial) -> Trial:
        """The caller's trial as it stands now."""
        known = isinstance(trial, Trial) and trial.number < len(self.items)
        if not known or self.items[trial.number].policy is not trial.member:
            raise InputError("this trial did not come from this search's `ask`")
        if self.items[trial.number].vetoed:
            raise InputError(f"trial {trial.number} was vetoed")
        return self.items[trial.number]

    def put(self, told: Trial) -> None:
        self.told += not self.items[told.number].told
        self.items[told.number] = told

    def veto(self, trial: Trial) -> None:
        """Also every other trial at its point that has not run."""
        for other in self.items:
            if not other.told and np.array_equal(other.point, trial.point):
                self.items[other.number] = replace(other, vetoed=True)
