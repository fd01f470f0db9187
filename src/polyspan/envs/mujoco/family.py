"""What all tasks on a MuJoCo model share, whether polyspan steps them or Gymnasium does."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.family import Family, Replay, Variant
from polyspan.errors import InputError
from polyspan.policy.spaces import Space
from polyspan.settings import with_valid_keys

PROBE_STATES, PROBE_STEPS = 6, 20


class Segments(NamedTuple):
    """What one system did in N segments of T steps."""

    observations: Array  # (T, width, N)
    rewards: Array  # (T, N)
    states: Array  # (state_size, N)


class MujocoFamily(Family):
    """A state is `qpos`, `qvel`, `act`, `mocap_pos` and `mocap_quat`, one after the other."""

    variants: Mapping[str, Variant] = {}
    trials = 5

    @property
    @abstractmethod
    def spaces(self) -> tuple[Space, Space]:
        """The observation space and the action space."""

    @property
    @abstractmethod
    def dt(self) -> float:
        """The seconds in one step."""

    @property
    @abstractmethod
    def rest_state(self) -> Array:
        """The state (state_size,) at rest in the model's own pose."""

    @abstractmethod
    def to_xml(self, values: Mapping[str, float]) -> str:
        """The model with these parameters, as XML that refers to no other file."""

    @abstractmethod
    def _run(self, values: Mapping[str, float], states: Array, actions: Array) -> Segments:
        """Replay one system. It raises `UnsoundModelError` if MuJoCo cannot build it."""

    @cached_property
    def factors(self) -> Mapping[str, str]:  # type: ignore[override]
        return {name: each.description for name, each in self.parameters.items() if "." not in name}

    @property
    def state_size(self) -> int:
        return len(self.rest_state)

    def state_of(self, observations: Array) -> Array | None:
        """The states, if the observation holds a copy of every number that matters in them."""
        if self._copies is None:
            return None
        states = np.repeat(self.rest_state[:, None], observations.shape[1], axis=1)
        states[self._copies[0]] = observations[self._copies[1]]
        return states

    def replay(self, systems: Mapping[str, Array], states: Array, actions: Array) -> Replay:
        if not systems.keys() <= self.parameters.keys():
            systems = with_valid_keys(systems, self.parameters, f"{self.id} parameter")
        leading = (*map(np.shape, systems.values()), states.shape[:-2], actions.shape[:-3])
        (count,) = np.broadcast_shapes((1,), *leading)
        states = np.broadcast_to(states, (count, *states.shape[-2:]))
        actions = np.broadcast_to(actions, (count, *actions.shape[-3:]))
        steps, segments = actions.shape[1], states.shape[-1]
        result = Replay(
            np.full((count, steps, self.spaces[0].width, segments), np.nan),
            np.full((count, steps, segments), np.nan),
            np.full(states.shape, np.nan),
        )
        for index, values in enumerate(_each_system(systems, count)):
            try:
                run = self._run(values, states[index], actions[index])
            except UnsoundModelError:
                continue
            result.observations[index], result.rewards[index], result.states[index] = run
        return result

    @cached_property
    def _copies(self) -> tuple[Array, Array] | None:
        """The rows of the state that the observation copies, and the rows that hold the copies.

        It is None if the rest of the state affects what is observed later. The position of a
        walker along a flat floor does not.
        """
        if not self.state_size:
            return None
        rng, rest = np.random.default_rng(0), self.rest_state[:, None]
        states = rest + rng.uniform(-0.1, 0.1, (len(rest), PROBE_STATES))
        same = np.isclose(states[:, None], self.observe_states(states), rtol=1e-6).all(axis=2)
        seen = same.any(axis=1)
        copies = np.flatnonzero(seen), same.argmax(axis=1)[seen]
        if seen.all():
            return copies
        space = self.spaces[1]
        actions = rng.uniform(-1, 1, (PROBE_STEPS, space.width, PROBE_STATES)).clip(*space.bounds)
        both = np.stack([states, np.where(seen[:, None], states, rest)])
        true, guessed = self.replay({}, both, actions).observations
        return copies if np.allclose(true, guessed, rtol=1e-4, atol=1e-4) else None

    def __getstate__(self) -> dict[str, Any]:
        """Copies and pickles leave out what is cached, such as the compiled model."""
        cached = {
            name
            for kind in type(self).__mro__
            for name, value in vars(kind).items()
            if isinstance(value, cached_property)
        }
        return {name: value for name, value in vars(self).items() if name not in cached}


class UnsoundModelError(InputError):
    """Parameters that MuJoCo cannot simulate, such as a body with no inertia."""


def is_xml_text(source: str | Path) -> bool:
    return isinstance(source, str) and source.lstrip().startswith("<")


def _each_system(systems: Mapping[str, Array], count: int) -> Iterator[dict[str, float]]:
    table = np.empty((count, len(systems)))
    for column, values in enumerate(systems.values()):
        table[:, column] = values
    return (dict(zip(systems, row, strict=True)) for row in table.tolist())
