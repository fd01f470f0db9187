"""Domain randomisation: drawing systems from ranges, or from a function of a generator."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.ranges import Range
from polyspan.envs.vec_env import PARAMETERS, Snapshot, Streams, VecEnv
from polyspan.envs.wrapper import VecEnvWrapper
from polyspan.seeds import stream

Values = dict[str, float]  # one system: a number for each range


def draw(ranges: Mapping[str, Range], rng: np.random.Generator) -> Values:
    return {name: each.number(each.at(rng.random())) for name, each in ranges.items()}


def latin_hypercube(ranges: Mapping[str, Range], count: int, seed: int) -> list[Values]:
    """`count` systems, one in each of as many equally likely slices of every range."""
    columns = {}
    for name, each in ranges.items():
        rng = stream(seed, f"range of {name}")
        shares = (rng.permutation(count) + rng.random(count)) / count
        columns[name] = [each.number(value) for value in each.at(shares)]
    return [{name: column[i] for name, column in columns.items()} for i in range(count)]


def needs_rng(function: Any, kwargs: Mapping[str, Any]) -> bool:
    """Whether `function` has a required argument `rng`, from which it draws a system."""
    try:
        rng = inspect.signature(function).parameters.get("rng")
    except (TypeError, ValueError):
        return False
    return rng is not None and rng.default is rng.empty and "rng" not in kwargs


@dataclass(frozen=True)
class WithRng:
    """A function of `rng`, bound so that it makes the same system at every call."""

    func: Callable[..., Any]
    seed: int
    index: int

    def __call__(self, /, **kwargs: Any) -> Any:
        return self.func(rng=stream(self.seed, "system", self.index), **kwargs)


class RandomisedVecEnv(VecEnvWrapper):
    """Each env draws a new system at every reset, from its own seeded stream."""

    def __init__(
        self,
        inner: VecEnv,
        ranges: Mapping[str, Range],
        set_system: Callable[[int, Values], None],
        inner_draws: bool = False,
    ) -> None:
        """`set_system(index, values)` changes one env of `inner`, which may draw other ranges."""
        super().__init__(inner)
        self.ranges, self.set_system = ranges, set_system
        self.inner_draws, self.shows_systems = inner_draws, False
        self.rngs = Streams({index: stream(index, "ranges") for index in range(self.num_envs)})
        self.systems = np.zeros((len(ranges), self.num_envs))
        for index, values in enumerate(latin_hypercube(ranges, self.num_envs, 0)):
            self._set(index, values)

    def reset(self, indices: Array, seeds: Sequence[int] | None = None) -> Array:
        if seeds is not None:
            streams = (stream(seed, "ranges") for seed in seeds)
            self.rngs |= zip(indices.tolist(), streams, strict=True)
        for index in indices.tolist():
            self._set(index, draw(self.ranges, self.rngs[index]))
        return super().reset(indices, seeds)

    def provide(self, names: Sequence[str]) -> int:
        self.shows_systems = PARAMETERS in names
        inner_names = [name for name in names if name != PARAMETERS or self.inner_draws]
        return super().provide(inner_names) + len(self.ranges) * self.shows_systems

    def extras(self) -> Array:
        inner = super().extras()
        return np.concatenate([inner, self.systems]) if self.shows_systems else inner

    def snapshot(self) -> Snapshot:
        own = {"systems": self.systems.copy(), "system_rngs": self.rngs.to_json()}
        return super().snapshot() | own

    def restore(self, snapshot: Snapshot) -> None:
        """With a snapshot that has no systems, each env keeps its own until its next reset."""
        if "systems" in snapshot:
            self.rngs = Streams.from_json(snapshot["system_rngs"])
            for index, column in enumerate(snapshot["systems"].T):
                pairs = zip(self.ranges.items(), column, strict=True)
                self._set(index, {name: each.number(value) for (name, each), value in pairs})
        super().restore(snapshot)

    def _set(self, index: int, values: Values) -> None:
        self.systems[:, index] = list(values.values())
        self.set_system(index, values)
