"""The one episode runner, behind adapting, evaluating, recording and watching."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.compatibility import check_compatible
from polyspan.envs.excitation import Excitation
from polyspan.envs.vec_env import VecEnv, check_episode_length
from polyspan.policy.agent import NOISE_BLOCK, Agent, PolicyAgent
from polyspan.policy.loading import runs_side_by_side
from polyspan.policy.policy import Policy
from polyspan.policy.spaces import Space

__all__ = ["NOISE_BLOCK", "Episode", "StopIf", "run_episodes"]

BROKE = "a NaN, an infinity or an unstable simulation at step {}"
STOPPED = "an observation on which stop_if stopped the episode at step {}"
NO_ACTION = "an observation to which the controller answered with a NaN or an infinity at step {}"
UNFINISHED = "an exception after step {}"

StopIf = Callable[[Any], object]


@dataclass(frozen=True)
class Episode:
    """With `record=True` it has its steps, of which the last may hold a NaN if it broke."""

    total: float  # the return; NaN if the episode failed
    length: int
    fault: str | None = None  # why it failed
    start: bytes = field(default=b"", repr=False)  # its first observation
    terminated: bool = False  # whether it reached a terminal state, and not just a time limit
    stopped: bool = False  # whether `stop_if` ended it
    finished: bool = True  # False if an exception came while it was under way
    observations: Array = field(default=None, repr=False, compare=False)  # (length + 1, width)
    actions: Array = field(default=None, repr=False, compare=False)  # (length, width), as commanded
    rewards: Array = field(default=None, repr=False, compare=False)  # (length,)
    masks: Array = field(default=None, repr=False, compare=False)  # (length, options), if any
    # The spaces of the observations and the actions, in the order of their columns.
    spaces: tuple[Space, ...] = field(default=(), repr=False, compare=False)


class _Options(NamedTuple):
    sample: bool
    cut_at: float
    record: bool
    stop_if: StopIf | None
    excitation: float


def run_episodes(
    envs: VecEnv,
    policy: Policy | Agent,
    seeds: Sequence[int],
    *,
    points: Array | None = None,
    sample: bool = False,
    cut_at: float = math.inf,
    record: bool = False,
    stop_if: StopIf | None = None,
    excitation: float = 0,
) -> list[Episode]:
    """Run one episode for each seed, at the policy's point or at its own column of `points`.

    With fewer columns than seeds, each column stands for an equal block of consecutive seeds.

    Episodes run in groups of `num_envs`, and a group waits for its longest episode: restarting
    each environment as soon as it is free would favour short episodes. A user's controller runs
    one episode at a time.

    Any exception, Ctrl-C included, leaves with the attribute `episodes`: those that had begun, in
    the order of their seeds.

    Args:
        sample: Draw the actions, and do not take the likeliest.
        cut_at: End each episode after so many steps.
        record: Keep each episode's steps, flat, in the order of the policy's spaces.
        stop_if: A function of one observation, in the environment's own form. When it returns
            true, the episode fails and no further action is taken in it.
        excitation: The size of the `Excitation` to add to the actions.
    """
    options = _Options(sample, cut_at, record, stop_if, excitation)
    # If only the first environment uses its seed, episodes that share a seed must all run in it.
    size = envs.num_envs if envs.seeds_each_env or len(set(seeds)) == len(seeds) else 1
    size = size if runs_side_by_side(policy) else 1
    episodes: list[Episode] = []
    try:
        envs = check_compatible(policy, envs)
        if points is not None and len(seeds) > size:  # a block may then span two groups
            points = np.repeat(points, len(seeds) // points.shape[1], axis=1)
        for first in range(0, len(seeds), size):
            group = _Group(envs, seeds[first : first + size], options)
            try:
                own = None if points is None else points[:, first : first + size]
                group.run(PolicyAgent(policy, own) if isinstance(policy, Policy) else policy)
            finally:
                episodes += group.episodes()
    except BaseException as error:
        vars(error)["episodes"] = episodes
        raise
    return episodes


class _Group:
    """Episodes that run side by side, one in each of the first environments."""

    def __init__(self, envs: VecEnv, seeds: Sequence[int], options: _Options) -> None:
        self.envs, self.seeds, self.options, count = envs, seeds, options, len(seeds)
        self.first = envs.reset(np.arange(count), seeds)  # (width, episodes)
        self.broken = ~np.isfinite(self.first).all(axis=0)
        self.running = ~self.broken
        self.terminated, self.stopped, self.no_action = np.zeros((3, count), bool)
        self.masks: list[Array] = []
        self.totals, self.lengths = np.zeros(count), np.zeros(count, int)
        self.steps: list[Array] = []  # each holds the action, the reward and the next observation

    def run(self, agent: Agent) -> None:
        envs, options, count = self.envs, self.options, len(self.seeds)
        spaces = envs.observation_space, envs.action_space
        act = agent.start_episodes(*spaces, self.seeds, options.sample)
        excite = Excitation(envs.action_space, options.excitation, self.seeds)
        actions = np.zeros((envs.action_space.width, envs.num_envs))
        active = np.zeros(envs.num_envs, bool)
        observations, clock = self.first, 0
        self._apply_stop_if(observations, self.running)
        while self.running.any() and clock < options.cut_at:
            check_episode_length(envs, clock)
            masks = self._masks()
            chosen = act(observations, self.running, masks)
            if np.isnan(chosen).any():  # it must not reach the system
                self.no_action |= self.running & np.isnan(chosen).any(axis=0)
                self.running = self.running & ~self.no_action
                if not self.running.any():
                    break
                chosen = np.where(np.isnan(chosen), envs.action_space.nearest_zero, chosen)
            actions[:, :count] = excite(chosen, masks)
            active[:count] = self.running
            observations = self._step(actions, active)
            clock += 1
        self.running[:] = False  # an episode that was cut short counts as finished

    def _masks(self) -> Array | None:
        if (masks := self.envs.masks()) is None:
            return None
        masks = masks[:, : len(self.seeds)]
        if self.options.record:
            self.masks.append(masks)
        return masks

    def _step(self, actions: Array, active: Array) -> Array:
        count, running = len(self.seeds), self.running
        step = self.envs.step(actions, active)
        observations, rewards = step.observations[:, :count], step.rewards[:count]
        if self.options.record:
            self.steps.append(np.vstack([actions[:, :count], rewards, observations]))
        self.lengths += running
        if (broken := step.broken()[:count] & running).any():
            self.broken |= broken
            running = running & ~broken
        np.add(self.totals, rewards, out=self.totals, where=running)
        self.terminated |= running & step.terminated[:count]
        self.running = running & ~(step.terminated | step.truncated)[:count]
        self._apply_stop_if(observations, running)
        return observations

    def _apply_stop_if(self, observations: Array, which: Array) -> None:
        if self.options.stop_if is None or not which.any():
            return
        space = self.envs.observation_space
        values = space.items(space.unflatten(observations[:, which]))
        self.stopped[which] = [bool(self.options.stop_if(value)) for value in values]
        self.running = self.running & ~self.stopped

    def episodes(self) -> list[Episode]:
        width = self.envs.action_space.width
        steps = np.reshape(self.steps, (-1, width + 1 + len(self.first), len(self.seeds)))
        found = []
        for index, length in enumerate(self.lengths.tolist()):
            stopped, running = bool(self.stopped[index]), bool(self.running[index])
            fault = BROKE if self.broken[index] else STOPPED if stopped else UNFINISHED * running
            fault = NO_ACTION if self.no_action[index] else fault
            first, rows = self.first[:, index], steps[:length, :, index]
            recorded: dict[str, Any] = {}
            if self.options.record:
                recorded["observations"] = np.vstack([first, rows[:, width + 1 :]])
                recorded |= {"actions": rows[:, :width].copy(), "rewards": rows[:, width].copy()}
                recorded["spaces"] = self.envs.observation_space, self.envs.action_space
            if self.masks:
                recorded["masks"] = np.array([each[:, index] for each in self.masks[:length]])
            episode = Episode(
                total=math.nan if fault else float(self.totals[index]),
                length=length,
                fault=fault.format(length) or None,
                start=first.tobytes(),
                terminated=bool(self.terminated[index]),
                stopped=stopped,
                finished=not running,
                **recorded,
            )
            found.append(episode)
        return found
