"""A user's controller in a simulator: its episodes, and what it would do in anyone else's."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.compatibility import wrapper_effects
from polyspan.envs.episodes import Episode, run_episodes
from polyspan.envs.tasks import Task
from polyspan.envs.vec_env import VecEnv
from polyspan.errors import InputError, SimulationError
from polyspan.policy.agent import Agent
from polyspan.policy.batching import batched
from polyspan.policy.coding import Decoder
from polyspan.policy.policy import Policy
from polyspan.policy.spaces import Space
from polyspan.policy.user_controller import UserController
from polyspan.seeds import reset_seeds, stream

EXCITATION = 0.25  # disturbs half of the episodes, so that they also show how to recover
MOST_AT_ONCE = 256  # episodes
PROBING_EPISODES = 4
SAME = 1e-3  # actions that differ by a smaller share of the range they cover count as the same


class Teacher:
    """It first runs a few episodes, to find out whether the controller has state."""

    def __init__(self, controller: UserController, task: Task, envs: VecEnv, seed: int) -> None:
        self.controller, self.task, self.envs, self.seed = controller, task, envs, seed
        self.spaces = envs.observation_space, envs.action_space
        self.steps = 0  # that the simulator has taken
        self._collections = 0
        self.batched: Agent | None = None
        self.first_episodes = self.run(None, reset_seeds(seed, "probing", PROBING_EPISODES))
        in_order, out_of_order = self._replay_errors(self.first_episodes)
        self.repeatable = in_order <= SAME
        if controller.leaking and not self.repeatable:
            raise InputError(
                f"the controller {controller} has no `reset`, so its {controller.leaking!r} "
                "carries over from one episode to the next, and would reach the system after "
                "thousands of simulated steps. Give it a `reset`; if a function wraps an object "
                "that has one, set function.reset = object.reset"
            )
        # One that acts at random differs even when it sees the observations in order.
        self.stateful = out_of_order > SAME + 1.5 * in_order
        if not (self.stateful or envs.has_masks):
            longest = max(self.first_episodes, key=lambda episode: episode.length)
            known = longest.observations[:-1], longest.actions
            self.batched = batched(controller, *self.spaces, *known)

    def run(
        self, copy: Policy | None, seeds: Sequence[int], excitation: float = 0
    ) -> list[Episode]:
        """Recorded episodes of the `copy`, or with None of the controller."""
        agent = copy or self.batched or self.controller
        try:
            episodes = run_episodes(self.envs, agent, seeds, record=True, excitation=excitation)
        except BaseException as error:
            vars(error).pop("episodes", None)  # or `adapt` would take them for its trials
            raise
        self.steps += sum(episode.length for episode in episodes)
        faults = [episode.fault for episode in episodes if episode.fault]
        if faults and not (copy or excitation):
            raise SimulationError(
                f"an episode of the controller {self.controller} on {self.task} ended with "
                f"{faults[0]}"
            )
        return episodes

    def collect(self, copy: Policy | None, steps: int) -> list[Episode]:
        """New episodes with at least so many steps in all. Half of them have excitation."""
        episodes: list[Episode] = []
        sizes = (0, self._excitation())
        while (taken := sum(max(episode.length, 1) for episode in episodes)) < steps:
            length = taken / len(episodes) if episodes else self.episode_length
            count = min(math.ceil((steps - taken) / length / len(sizes)), MOST_AT_ONCE)
            for size in sizes:
                self._collections += 1
                seeds = reset_seeds(self.seed, f"imitation {self._collections}", count)
                episodes += self.run(copy, seeds, size)
        return [episode for episode in episodes if episode.length]

    @property
    def episode_length(self) -> float:
        return float(np.mean([episode.length for episode in self.first_episodes]))

    def actions_in(self, episode: Episode, order: Array | None = None) -> Array:
        """The controller's actions (steps, width), had it seen the episode's observations."""
        order = np.arange(episode.length) if order is None else order
        observations = episode.observations[order]
        if self.batched:
            act = self.batched.start_episodes(*self.spaces, ())
            return act(observations.T, np.ones(len(order), bool), None).T
        masks = None if episode.masks is None else episode.masks[order]
        return self.controller.actions_for(*self.spaces, observations, masks)

    def origin(self) -> dict[str, Any]:
        """What the origin of a policy that starts from this controller says of its environment."""
        origin: dict[str, Any] = {
            "env": self.task.to_json() | {"wrappers": list(self.envs.wrappers)}
        }
        if self.envs.wrappers:
            origin["wrapper_effects"] = wrapper_effects(self.envs)
        return origin

    def repeatable_return(self) -> float | None:
        """The return of the first episode, unless a second run of it gives another."""
        first, [again] = self.first_episodes[0], self.run(None, [first_seed(self.seed)])
        return first.total if same_return(first.total, again.total) else None

    def _excitation(self) -> float:
        """It is no larger than the controller's own moves, which may be small beside the bounds."""
        space = self.envs.action_space
        if self.task.is_object:  # which may be a real machine
            return 0
        moves = np.vstack([episode.actions for episode in self.first_episodes]).std(axis=0)
        half_ranges = Decoder(space).scale[:, 0]
        free = space.continuous & (half_ranges > 0)
        shares = moves[free] / half_ranges[free]
        return min(EXCITATION, float(shares.mean())) if free.any() else EXCITATION

    def _replay_errors(self, episodes: Sequence[Episode]) -> tuple[float, float]:
        """How differently it acts on its episodes' observations again, and on them shuffled."""
        rng, usual, again, shuffled = stream(self.seed, "shuffling"), [], [], []
        for episode in episodes:
            order = rng.permutation(episode.length)
            usual.append(episode.actions[order])
            again.append(self.actions_in(episode)[order])
            shuffled.append(self.actions_in(episode, order))
        # The bounds may be far wider than what the controller uses, and would hide its state.
        in_order, out_of_order = (
            action_error(self.envs.action_space, np.vstack(usual), np.vstack(each), bounds=False)
            for each in (again, shuffled)
        )
        return in_order, out_of_order


def first_seed(seed: int) -> int:
    return reset_seeds(seed, "probing", PROBING_EPISODES)[0]


def same_return(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=1e-4)


def action_error(space: Space, actions: Array, others: Array, bounds: bool = True) -> float:
    """As in `Fidelity`. With no `bounds`, an action has the range that `actions` cover."""
    decoder, known = Decoder(space), np.isfinite(actions + others).all(axis=1)
    if not known.any():
        return math.nan
    actions, others = actions[known], others[known]
    bounded = np.zeros(space.width, bool)
    bounded[space.continuous] = decoder.distribution.bounded if bounds else False
    ranges = np.where(bounded, 2 * decoder.scale[:, 0], np.ptp(actions, axis=0))
    shares = np.abs(actions - others) / np.where(ranges > 0, ranges, 1)
    return float(np.where(space.continuous, shares, actions != others).mean())
