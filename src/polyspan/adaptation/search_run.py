"""A search on an environment: all of `adapt` but the stepping, which its caller does."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from polyspan.adaptation.search import Search
from polyspan.adaptation.strategies import DEFAULT_STRATEGY, Bayes, Strategy
from polyspan.adaptation.strategies.base import points_of
from polyspan.adaptation.trial import Trial
from polyspan.arrays import Array
from polyspan.envs.episodes import Episode
from polyspan.envs.tasks import Task
from polyspan.errors import SimulationError
from polyspan.policy.policy import Policy
from polyspan.seeds import reset_seeds
from polyspan.storage import PathLike

if TYPE_CHECKING:
    from polyspan.calibration.result import Calibration
    from polyspan.recordings.recording import Recording


@dataclass(frozen=True, eq=False)
class Adaptation:
    """The trials' returns chose the winner, so they flatter it: score it with `evaluate`."""

    policy: Policy
    trials: tuple[Trial, ...]
    chosen: int | None  # the number of the winning trial; None if no trial has run the policy
    steps: int
    deterministic: bool
    notes: tuple[str, ...]  # the warnings that were given
    basis: str  # what the choice rests on, such as "two trials, from one start"
    shared_starts: bool  # whether trials with the same `repeat` began in the same state
    calibration: "Calibration | None" = None  # the simulator's last fit
    simulator_steps: int = 0  # of training and scoring in it
    predicted: tuple[float, float] | None = None  # mean returns in it: unadapted, then chosen

    @property
    def point(self) -> Array:
        return self.policy.point


class SearchRun:
    """Until `search.done`: `ask`, run those episodes, and `tell` them. Then take the `result`."""

    def __init__(
        self,
        policy: Policy | PathLike,
        target: Task | None,
        episodes: int,
        *,
        strategy: str | Strategy = DEFAULT_STRATEGY,
        seed: int = 0,
        minimise: bool = False,
        sample: bool = False,
        **simulation: Any,
    ) -> None:
        """`simulation` has the arguments of a `Search` with a simulator."""
        options: dict[str, Any] = dict(strategy=strategy, seed=seed, minimise=minimise)
        self.search = search = Search(policy, episodes, shared_starts=True, **options, **simulation)
        # From an easy start all returns may be near zero, and a tiny lead would look large.
        search.typical = abs(search.policy.origin.get("training_return") or 0)
        self.target, self.sample, self.steps = target, sample, 0
        self._seeds = reset_seeds(search.seed, "adaptation", search.episodes)
        self._starts: set[tuple[int, bytes]] = set()  # each `repeat`, with its first observations
        self._failure = ""

    def ask(self) -> tuple[Array, list[int]]:
        """The points of the trials that can run now, as columns, and a seed for each."""
        trials, shared = self.search.ask_all(), self.search.shared_starts
        return points_of(trials), [self._seeds[t.repeat if shared else t.number] for t in trials]

    def tell(self, episodes: Sequence[Episode]) -> None:
        """The episodes in the order of `ask`. Those that did not finish are left out."""
        ran = [
            pair for pair in zip(self.search.pending, episodes, strict=False) if pair[1].finished
        ]
        self.steps += sum(episode.length for episode in episodes)
        self._starts |= {(trial.repeat, episode.start) for trial, episode in ran}
        if not (self.target and self.target.family) and self.search.shared_starts:
            self.search.shared_starts = self._starts_follow_seeds()
        for trial, episode in ran:
            self.search.tell(trial, episode.total, recording=self.recording(trial, episode))
            if episode.fault:
                self._failure = f"Trial {trial.number} failed: {self.target} gave {episode.fault}."
                self.search.note(self._failure)

    def recording(self, trial: Trial, episode: Episode) -> "Recording | None":
        if episode.observations is None:
            return None
        from polyspan.recordings.recording import Recording

        return Recording.from_episode(episode, f"trial-{trial.number}")

    def result(self, update: bool = True) -> Adaptation:
        """The best member so far. Without `update`, no more work is done in the simulator.

        It raises a `SimulationError` if no trial has succeeded.
        """
        search = self.search
        if search.episodes and not search.trials:
            raise SimulationError("no trial has finished")
        if search.done and update:
            search.update()
        try:
            best, winner = search.best_so_far, search.winner
        except SimulationError as error:
            raise SimulationError(f"{error}. {self._failure}") from None
        return Adaptation(
            replace(best, origin={**best.origin, "adapted_to": str(self.target or "recordings")}),
            search.trials,
            winner.number if winner else None,
            self.steps,
            not self.sample,
            tuple(search.notes),
            search.basis,
            search.shared_starts,
            search.calibration,
            search.guide.simulation.steps if search.guide else 0,
            search.predicted,
        )

    def _starts_follow_seeds(self) -> bool:
        """Whether equal seeds have given equal first observations, and others have given others."""
        repeats = {repeat for repeat, _ in self._starts}
        if len(self._starts) > len(repeats):
            return False
        # If the first observation never changes, the luck that comes later may be shared or not.
        # `Bayes` infers how much is. Other strategies would take a yes at its word.
        varied = len(repeats) < 2 or len({start for _, start in self._starts}) > 1
        return varied or isinstance(self.search.strategy, Bayes)
