"""The one stepping interface: copies of an environment, side by side in lanes.

Observations and actions are flat matrices (width, lanes) in the environment's own units.
A batch never resets a lane unasked, so `step` always returns the true next observation.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from polyspan.arrays import Array
from polyspan.errors import InputError, SimulationError
from polyspan.policy.spaces import Space

EPISODE_CAP = 100_000  # steps, unless the environment declares a longer time limit


class Step(NamedTuple):
    """New arrays, which the caller may keep. A broken simulation shows as a NaN reward."""

    observations: Array  # (width, lanes)
    rewards: Array  # (lanes,), like the flags below
    terminated: Array
    truncated: Array
    valid: Array  # the lanes that made a transition; the others hold no information
    infos: Array = None  # (keys, lanes) after `VecEnv.watch`, with NaN where a lane gave none

    def broken(self) -> Array:
        """The lanes that gave a NaN or an infinity."""
        finite = np.isfinite(self.observations).all(axis=0) & np.isfinite(self.rewards)
        return self.valid & ~finite


# The episodes under way: arrays and generator states, under the names that checkpoints use.
Snapshot = dict[str, Any]


class Streams(dict[int, np.random.Generator]):
    """The random generator of each environment that has been seeded, by its index."""

    def to_json(self) -> dict[str, Any]:
        return {str(index): rng.bit_generator.state for index, rng in self.items()}

    @classmethod
    def from_json(cls, states: Mapping[str, Any]) -> Self:
        streams = cls({int(index): np.random.default_rng(0) for index in states})
        for index, rng in streams.items():
            rng.bit_generator.state = states[str(index)]
        return streams


class VecEnv(ABC):
    num_envs: int
    observation_space: Space
    action_space: Space
    limit: int | None = None  # the time limit that the environment declares
    wrappers: tuple[str, ...] = ()
    layers: Sequence[Any] = ()  # a Gymnasium environment in this process, then its wrappers
    in_lockstep = False  # whether lanes can be neither held still nor reset one by one
    seeds_each_env = True  # or else the first seed seeds them all
    unseen_steps = 0  # steps that were taken, but were valid in no `Step`
    restorable = False  # whether `snapshot` holds all that its episodes depend on
    watched: tuple[str, ...] = ()

    @abstractmethod
    def reset(self, lanes: Array, seeds: Sequence[int] | None = None) -> Array:
        """Start an episode in each of `lanes` (indices) and return their first observations.

        Without seeds, each lane goes on with its own random stream.
        """

    @abstractmethod
    def step(self, actions: Array, active: Array) -> Step:
        """Advance the lanes where `active` is true."""

    def watch(self, keys: tuple[str, ...]) -> None:
        """Make each `Step` bring these numbers from the environment's `info`."""
        self.watched = keys

    def snapshot(self) -> Snapshot:
        """A copy of the episodes under way, if they are `restorable`."""
        return {}

    def restore(self, snapshot: Snapshot) -> None:  # noqa: B027
        """Go on from a `snapshot`."""

    def close(self) -> None:  # noqa: B027
        """Release whatever the batch opened."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Simulator(VecEnv):
    """A batch whose physics is ours. It keeps each lane's clock and random stream."""

    limit: int
    restorable = True

    def __init__(self, lanes: int) -> None:
        self.num_envs = lanes
        self.ages = np.zeros(lanes, int)
        self.rngs = Streams()

    @abstractmethod
    def start(self, lanes: Array, rngs: Sequence[np.random.Generator]) -> Array:
        """Draw a start state for each of `lanes`, and return their observations."""

    @abstractmethod
    def advance(self, actions: Array, active: Array) -> tuple[Array, Array, Array]:
        """Return the observations, the rewards and which lanes terminated."""

    def reset(self, lanes: Array, seeds: Sequence[int] | None = None) -> Array:
        if seeds is not None:
            self.rngs |= zip(lanes.tolist(), map(np.random.default_rng, seeds), strict=True)
        self.ages[lanes] = 0
        return self.start(lanes, [self.rngs[lane] for lane in lanes.tolist()])

    def step(self, actions: Array, active: Array) -> Step:
        self.ages += active
        return Step(*self.advance(actions, active), self.ages >= self.limit, active.copy())

    def snapshot(self) -> Snapshot:
        return {"ages": self.ages.copy(), "rngs": self.rngs.to_json()}

    def restore(self, snapshot: Snapshot) -> None:
        self.ages[:], self.rngs = snapshot["ages"], Streams.from_json(snapshot["rngs"])

    def watch(self, keys: tuple[str, ...]) -> None:
        raise InputError("log_info needs a Gymnasium environment; this task has no info")


def check_spaces(
    one: object, other: object, ones: str = "the policy's", others: str = "the environment's"
) -> None:
    """Refuse two policies or batches whose spaces differ, in the words `ones` and `others`."""
    for what in ("observation", "action"):
        ours, theirs = getattr(one, f"{what}_space"), getattr(other, f"{what}_space")
        if not ours.matches(theirs):
            raise InputError(f"{ones} {what} space is {ours}, but {others} is {theirs}")


def check_episode_length(batch: VecEnv, length: int) -> None:
    cap = max(EPISODE_CAP, batch.limit or 0)
    if length >= cap:
        raise SimulationError(
            f"an episode has not ended after {cap:,} steps; give the environment a time limit, "
            "for example with gymnasium.wrappers.TimeLimit"
        )
