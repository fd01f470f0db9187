"""Domain randomisation of a Gymnasium environment, by making a new instance for each system."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np

from polyspan.envs.randomisation import Values, draw
from polyspan.envs.ranges import Range
from polyspan.envs.users.interface import made
from polyspan.errors import InputError
from polyspan.seeds import stream

# Making an instance can take far longer than a short episode. So after this many systems, each
# is kept until it has run this many steps. A rule by the clock would not repeat from the seed.
FREE_SYSTEMS, STEPS_PER_SYSTEM = 25, 200

Env = gymnasium.Env[Any, Any]


class Redrawn(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Draws a system at `reset`, from a stream that the last seed started."""

    def __init__(
        self,
        make: Callable[[Values, np.random.Generator], Env],
        arguments: Mapping[str, Range],
        remakes: bool,
        change: Callable[[Env, Values], None] | None,
        factors: Mapping[str, Range],
    ) -> None:
        """`make` takes drawn `arguments`, if it `remakes`. `change` sets `factors` in place."""
        self.make, self.remakes, self.change = make, remakes, change
        self.arguments, self.factors = arguments, factors
        self.parameters = np.zeros(len(arguments) + len(factors))  # the values that were drawn
        self.rng = stream(0, "systems")
        self.systems = self.steps = 0
        super().__init__(self._instance())
        # Kept, so that they stay readable between closing one instance and making the next.
        self.observation_space = self.env.observation_space
        self.action_space = self.env.action_space
        self.closed = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self.rng, self.systems = stream(seed, "systems"), 0
        if self.remakes and (self.systems < FREE_SYSTEMS or self.steps >= STEPS_PER_SYSTEM):
            self._remake()
            seed = int(self.rng.integers(2**31)) if seed is None else seed
        if self.change:
            self.change(self.env, values := draw(self.factors, self.rng))
            self.parameters[len(self.arguments) :] = list(values.values())
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        self.steps += 1
        return self.env.step(action)

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.env.close()

    def _instance(self) -> Env:
        values = draw(self.arguments, self.rng)
        self.parameters[: len(values)] = list(values.values())
        return made(lambda: self.make(values, self.rng))

    def _remake(self) -> None:
        self.close()  # first, since a simulator may allow only so many instances
        self.env, self.closed = self._instance(), False
        self.systems, self.steps = self.systems + 1, 0
        for what in ("observation", "action"):
            ours, theirs = (getattr(env, f"{what}_space") for env in (self, self.env))
            if ours != theirs:
                raise InputError(f"one system's {what} space is {ours}, but another's is {theirs}")
