"""The one stepping interface: a vector env, which holds several environments side by side.

Observations and actions are flat matrices (width, num_envs) in the environment's own units.
No environment is reset unasked, so `step` always returns the true next observation.
Observations are float64, except that a picture is uint8.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.wrapper_names import changing_by_name
from polyspan.errors import InputError, SimulationError
from polyspan.policy.picture import is_picture
from polyspan.policy.spaces import Space

EPISODE_CAP = 100_000  # steps, unless the environment declares a longer time limit
PARAMETERS = "parameters"  # the extra that holds what a system drew from its task's ranges
NO_RANGES = (
    f"the critic's extra {PARAMETERS!r} needs a task with ranges, such as "
    'polyspan.task("Pendulum-v1", mass=(0.5, 2))'
)


class Step(NamedTuple):
    """New arrays, which the caller may keep. A broken simulation shows as a NaN reward."""

    observations: Array  # (width, num_envs)
    rewards: Array  # (num_envs,), like the flags below
    terminated: Array
    truncated: Array
    valid: Array  # the environments that made a transition; the others hold no information
    infos: Array = None  # (keys, num_envs) after `VecEnv.watch`, with NaN where one is missing

    def broken(self) -> Array:
        """The environments that gave a NaN or an infinity."""
        finite = np.isfinite(self.rewards)
        if self.observations.dtype != np.uint8:
            finite &= np.isfinite(self.observations).all(axis=0)
        return self.valid & ~finite

    def any_broken(self) -> bool:
        """A faster `broken().any()`: a sum of squares is finite only if every number is."""
        squares = float(np.vdot(self.rewards, self.rewards))
        if self.observations.dtype != np.uint8:
            numbers = self.observations.ravel("K")
            squares += float(np.vdot(numbers, numbers))
        return not math.isfinite(squares) and bool(self.broken().any())


# The episodes under way: arrays and generator states, under the names that checkpoints use.
Snapshot = dict[str, Any]
# The "count", "mean" and "var" of a wrapper such as Gymnasium's `NormalizeObservation`.
Statistics = dict[str, Any]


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
    in_lockstep = False  # whether environments can be neither paused nor reset one by one
    seeds_each_env = True  # or else the first seed seeds them all
    unseen_steps = 0  # steps that were taken, but were valid in no `Step`
    restorable = False  # whether `snapshot` holds all that its episodes depend on
    watched: tuple[str, ...] = ()

    @abstractmethod
    def reset(self, indices: Array, seeds: Sequence[int] | None = None) -> Array:
        """Start an episode at each of `indices`, and return their first observations.

        Without seeds, each environment goes on with its own random stream.
        """

    @abstractmethod
    def step(self, actions: Array, active: Array) -> Step:
        """Advance the environments where `active` is true."""

    def watch(self, keys: tuple[str, ...]) -> None:
        """Make each `Step` bring these numbers from the environment's `info`."""
        self.watched = keys

    @property
    def has_masks(self) -> bool:
        """Whether the environment says which actions are allowed. Ask after the first reset."""
        return self.masks() is not None

    def masks(self) -> Array | None:
        """Which options (options, num_envs) are allowed after each one's latest reset or step.

        The options of each discrete action follow one another. Once an episode has ended,
        everything is allowed.
        """
        return None

    def provide(self, names: Sequence[str]) -> int:
        """Make `extras` give these keys of `info`, then any `PARAMETERS`, and count the numbers.

        Call it before the first reset. To find the size of a key, it resets an environment once.
        """
        if PARAMETERS in names:
            raise InputError(NO_RANGES)
        if names:
            raise InputError(
                f"the critic's extra {names[0]!r} needs a Gymnasium environment; this task has no "
                f"info. With ranges, it has {PARAMETERS!r}"
            )
        return 0

    def extras(self) -> Array:
        """The numbers (count, num_envs) that `provide` named, after the latest reset or step."""
        return np.empty((0, self.num_envs))

    def watch_wrappers(self) -> None:  # noqa: B027
        """Observe, during the coming steps, which wrappers change observations or actions."""

    def changing_wrappers(self) -> list[dict[str, Any]]:
        """The "name" of each wrapper that may do so, and whether it "sets_bounds" of its own."""
        return changing_by_name(self.wrappers)

    def running_statistics(self) -> list[list[Statistics]]:
        """For each environment, those of each wrapper that standardises observations."""
        return []

    def freeze_statistics(self, statistics: Sequence[Statistics]) -> None:  # noqa: B027
        """Hold those wrappers at these values, until this is closed."""

    def snapshot(self) -> Snapshot:
        """A copy of the episodes under way, if they are `restorable`."""
        return {}

    def restore(self, snapshot: Snapshot) -> None:  # noqa: B027
        """Go on from a `snapshot`."""

    def close(self) -> None:  # noqa: B027
        """Release whatever this opened."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Simulator(VecEnv):
    """A vector env whose physics is ours. It keeps each environment's clock and random stream."""

    limit: int
    restorable = True

    def __init__(self, num_envs: int) -> None:
        self.num_envs = num_envs
        self.ages = np.zeros(num_envs, int)
        self.rngs = Streams()

    @abstractmethod
    def start(self, indices: Array, rngs: Sequence[np.random.Generator]) -> Array:
        """Draw a start state for each of `indices`, and return their observations."""

    @abstractmethod
    def advance(self, actions: Array, active: Array) -> tuple[Array, Array, Array]:
        """Return the observations, the rewards and which environments terminated."""

    def set_system(self, index: int, values: Mapping[str, float]) -> None:
        """Give one environment these factors, if the family has any."""
        raise NotImplementedError

    def reset(self, indices: Array, seeds: Sequence[int] | None = None) -> Array:
        if seeds is not None:
            self.rngs |= zip(indices.tolist(), map(np.random.default_rng, seeds), strict=True)
        self.ages[indices] = 0
        return self.start(indices, [self.rngs[index] for index in indices.tolist()])

    def step(self, actions: Array, active: Array) -> Step:
        self.ages += active
        return Step(*self.advance(actions, active), self.ages >= self.limit, active.copy())

    def snapshot(self) -> Snapshot:
        return {"ages": self.ages.copy(), "rngs": self.rngs.to_json()}

    def restore(self, snapshot: Snapshot) -> None:
        self.ages[:], self.rngs = snapshot["ages"], Streams.from_json(snapshot["rngs"])

    def watch(self, keys: tuple[str, ...]) -> None:
        raise InputError("log_info needs a Gymnasium environment; this task has no info")


def observation_dtype(space: Space) -> Any:
    """That of flat observations. A picture would take eight times the memory as float64."""
    return np.uint8 if is_picture(space) else np.float64


def as_pixels(values: Array) -> Array:
    """A picture's numbers as uint8, which must hold them exactly."""
    if values.dtype == np.uint8:
        return values
    with np.errstate(invalid="ignore"):
        pixels = values.astype(np.uint8)
    if (wrong := pixels != values).any():
        raise InputError(
            f"a picture holds {values[wrong][0]:g}, where its space declares whole numbers from 0 "
            "to 255; give that Box the dtype float32, or round the picture"
        )
    return pixels


def check_spaces(
    one: object,
    other: object,
    ones: str = "the policy's",
    others: str = "the environment's",
    *,
    any_order: bool = False,
) -> None:
    """Refuse two policies or vector envs whose spaces differ, in the words `ones` and `others`.

    The bounds of a `Box` of observations may differ, since no policy uses them. With `any_order`,
    so may the order of a `Dict`'s keys; the caller must then rearrange the flat values.
    """
    for what in ("observation", "action"):
        ours, theirs = getattr(one, f"{what}_space"), getattr(other, f"{what}_space")
        if not ours.matches(theirs, bounds=what == "action", any_order=any_order):
            raise InputError(f"{ones} {what} space is {ours}, but {others} is {theirs}")


def check_episode_length(envs: VecEnv, length: int) -> None:
    cap = max(EPISODE_CAP, envs.limit or 0)
    if length >= cap:
        raise SimulationError(
            f"an episode has not ended after {cap:,} steps; give the environment a time limit, "
            "for example with gymnasium.wrappers.TimeLimit"
        )
