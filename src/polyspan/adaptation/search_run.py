"""A search on an environment, whose episodes are run for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from polyspan.adaptation.members import member_of
from polyspan.adaptation.search import Search
from polyspan.adaptation.strategies import DEFAULT_STRATEGY, Bayes, Strategy
from polyspan.adaptation.strategies.base import points_of
from polyspan.adaptation.trial import Trial
from polyspan.arrays import Array
from polyspan.envs.episodes import Episode, run_episodes
from polyspan.envs.tasks import Task
from polyspan.envs.vec_env import VecEnv
from polyspan.errors import SimulationError
from polyspan.policy.loading import AnyController
from polyspan.policy.policy import Policy
from polyspan.seeds import reset_seeds

if TYPE_CHECKING:
    from polyspan.calibration.result import Calibration
    from polyspan.policy.fidelity import Fidelity
    from polyspan.recordings.recording import Recording


@dataclass(frozen=True, eq=False)
class Adaptation:
    """The result of `adapt`.

    The trials' returns chose the winner, so they flatter it: score it with `evaluate`.

    Attributes:
        policy: The best policy. If you gave a controller and nothing beat it, that very object.
        trials: Those that ran.
        chosen: The number of the winning trial, or None if no trial has run the policy.
        steps: The steps that were taken on the system.
        deterministic: Whether the trials took the likeliest actions.
        notes: The warnings that were given.
        basis: What the choice rests on, such as "two trials, from one start".
        shared_starts: Whether trials with the same `repeat` began in the same state.
        member: `policy` as a member of the subspace. For your controller, its copy.
        unadapted: What the search began with, likewise.
        calibration: The simulator's last fit.
        simulator_steps: The steps of imitating, training and scoring in it.
        predicted: Mean returns in it: unadapted, then chosen.
        fidelity: How closely the copy followed your controller, if one was made.
    """

    policy: AnyController
    trials: tuple[Trial, ...]
    chosen: int | None
    steps: int
    deterministic: bool
    notes: tuple[str, ...]
    basis: str
    shared_starts: bool
    member: Policy
    unadapted: Policy
    calibration: "Calibration | None" = None
    simulator_steps: int = 0
    predicted: tuple[float, float] | None = None
    fidelity: "Fidelity | None" = None

    @property
    def point(self) -> Array:
        """The point of `member`."""
        return self.member.point

    @property
    def changed(self) -> bool:
        """Whether `policy` is another than the one that you gave."""
        return member_of(self.member) != member_of(self.unadapted)


class SearchRun:
    """Until `search.done`: `run_next`, or `ask` and `tell`. Then take the `result`."""

    def __init__(
        self,
        policy: AnyController,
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
        search.typical = abs(search.start.policy.origin.get("training_return") or 0)
        self.target, self.sample, self.steps = target, sample, 0
        self._seeds = reset_seeds(search.seed, "adaptation", search.episodes)
        self._starts: set[tuple[int, bytes]] = set()  # each `repeat`, with its first observations
        self._failure = ""

    def ask(self) -> tuple[Array, list[int]]:
        """The points of the trials that can run now, as columns, and a seed for each."""
        trials, shared = self.search.ask_all(), self.search.shared_starts
        return points_of(trials), [self._seeds[t.repeat if shared else t.number] for t in trials]

    def run_next(self, envs: VecEnv, **how: Any) -> None:
        """Ask, run those episodes with the options `how` of the runner, and tell them."""
        (points, seeds), own = self.ask(), self.search.start.own
        member, how = self.search.pending[0].member, how | {"sample": self.sample}
        if own and own.stood_for_by(member):  # with a simulator, trials come one at a time
            self.tell(run_episodes(envs, own.agent, seeds, **how))
        else:
            self.tell(run_episodes(envs, member, seeds, points=points, **how))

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
            best, winner = search.best_member, search.winner
        except SimulationError as error:
            raise SimulationError(f"{error}. {self._failure}") from None
        best = replace(best, origin={**best.origin, "adapted_to": str(self.target or "recordings")})
        start, steps = search.start, search.guide.simulation.steps if search.guide else 0
        return Adaptation(
            start.in_place_of(best),
            search.trials,
            winner.number if winner else None,
            self.steps,
            not self.sample,
            tuple(search.notes),
            search.basis,
            search.shared_starts,
            best,
            start.policy,
            search.calibration,
            steps + (start.policy.origin["imitation"]["steps"] if start.own else 0),
            search.predicted,
            search.fidelity,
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
