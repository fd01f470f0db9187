"""What one fault does between a vector env and the policy.

`actuate` and `sensed` are pure, so compiled training uses them too. With several faults,
observations pass through them in the order given, and actions in the reverse order.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polyspan.arrays import Array, Namespace
from polyspan.envs.faults import Fault
from polyspan.envs.noise import Noise
from polyspan.envs.users.masks import allowed_actions
from polyspan.envs.vec_env import Snapshot, Step, VecEnv, as_pixels, observation_dtype
from polyspan.envs.wrapper import VecEnvWrapper
from polyspan.errors import InputError
from polyspan.policy.coding import integer_rows
from polyspan.seeds import stream


def actuate(
    xp: Namespace, fault: Fault, queue: Array, actions: Array, bounds: Array
) -> tuple[Array, Array]:
    """Return the new queue, and the actions that the actuators deliver in this step.

    Args:
        queue: The last actions (max_lag, width, num_envs), oldest first. It is zero at a reset.
        actions: (width, num_envs).
        bounds: Those of the action space, (2, width, 1).
    """
    delivered = fault.drive(actions)
    if len(queue):
        sent, lag = xp.concatenate([queue, delivered[None]]), fault.lag
        if isinstance(lag, int):
            delivered = sent[len(queue) - lag]
        else:
            delivered = sent[(len(queue) - lag).astype(int), :, xp.arange(sent.shape[2])].T
        queue = sent[1:]
    return queue, xp.minimum(xp.maximum(delivered, bounds[0]), bounds[1])


def sensed(xp: Namespace, fault: Fault, observations: Array, noise: Array, bounds: Array) -> Array:
    """What the policy sees of `observations` (width, num_envs).

    Args:
        noise: Standard normal, in the shape of the result. It is read only if `fault.noisy`.
        bounds: Those of the space of `observations`, (2, width, 1), or None if it has none.
    """
    seen, width = fault.sense(observations, noise), len(observations)
    if bounds is None:
        return seen
    # A faulty sensor saturates at the bounds, like a real one, unless the truth is beyond them.
    low, high = xp.minimum(bounds[0], observations), xp.maximum(bounds[1], observations)
    if len(seen) == width:
        return xp.minimum(xp.maximum(seen, low), high)
    return xp.concatenate([xp.minimum(xp.maximum(seen[:width], low), high), seen[width:]])


class FaultyVecEnv(VecEnvWrapper):
    def __init__(self, inner: VecEnv, faults: Sequence[Fault], index: int) -> None:
        """There is one of `faults` for each env. If they have ranges, `set_fault` gives the values.

        `index` tells the noise of several wrappers apart.
        """
        super().__init__(inner)
        distinct = list({id(fault): fault for fault in faults}.values())
        for fault in distinct:
            fault.check_actions(inner.action_space)
        spaces = {fault.observation_space(inner.observation_space) for fault in distinct}
        if len(spaces) > 1:
            raise InputError("the faults of these systems give different observation spaces")
        self.observation_space, self.index = spaces.pop(), index
        self.faults = list(faults)
        self.stacked: Fault | None = None

        max_lag = max(fault.max_lag for fault in distinct)
        self.queue = np.zeros((max_lag, self.action_space.width, self.num_envs))
        self.acts = max_lag > 0 or any(type(f).drive is not Fault.drive for f in distinct)
        self.senses = any(type(fault).sense is not Fault.sense for fault in distinct)
        noisy, width = any(fault.noisy for fault in distinct), self.observation_space.width
        self.noise = Noise(width, self.num_envs) if noisy else None
        self.integer_rows = np.flatnonzero(integer_rows(self.observation_space))
        self.is_picture = observation_dtype(self.observation_space) is np.uint8
        self.no_noise = np.zeros((width, self.num_envs))
        # A column for each env, since NumPy is twice as fast on small arrays of one shape.
        self.action_bounds = tuple(self.action_space.bounds.repeat(self.num_envs, axis=2))
        bounds = inner.observation_space.bounds
        self.sensor_bounds = bounds if np.isfinite(bounds).any() else None
        self.step_bounds = self.sensor_bounds
        if self.sensor_bounds is not None:
            self.step_bounds = tuple(bounds.repeat(self.num_envs, axis=2))

    def set_fault(self, index: int, fault: Fault) -> None:
        """Give one env another fault, from within the ranges of the one that it was opened with."""
        self.faults[index], self.stacked = fault, None

    def reset(self, indices: Array, seeds: Sequence[int] | None = None) -> Array:
        if self.noise and seeds is not None:
            for index, seed in zip(indices.tolist(), seeds, strict=True):
                self.noise.seed(index, stream(seed, "fault", self.index))
        self.queue[:, :, indices] = 0
        observations = super().reset(indices, seeds)
        if not (self.senses and len(indices)):
            return observations
        noise = self.noise.for_reset(indices) if self.noise else self.no_noise[:, indices]
        fault = _stacked([self.faults[index] for index in indices.tolist()])
        return self._sensed(fault, observations, noise, self.sensor_bounds)

    def step(self, actions: Array, active: Array) -> Step:
        fault = self.stacked = self.stacked or _stacked(self.faults)
        delivered = actions
        if self.acts:
            queue, delivered = actuate(np, fault, self.queue, actions, self.action_bounds)
        if len(self.queue) and (masks := self.inner.masks()) is not None:
            # A late action that the mask now forbids gives way to the one that was just chosen.
            is_allowed = allowed_actions(self.action_space, delivered, masks) == delivered
            delivered = np.where(is_allowed, delivered, actions)
        step = self.inner.step(delivered, active)
        self.unseen_steps = self.inner.unseen_steps
        if len(self.queue):
            all_moved = np.count_nonzero(step.valid) == self.num_envs
            self.queue = queue if all_moved else np.where(step.valid, queue, self.queue)
        if not self.senses:
            return step
        noise = self.noise.for_step(active) if self.noise else self.no_noise
        return Step(self._sensed(fault, step.observations, noise, self.step_bounds), *step[1:])

    def snapshot(self) -> Snapshot:
        inner = {f"inner.{name}": value for name, value in self.inner.snapshot().items()}
        noise = self.noise.snapshot() if self.noise else {}
        return inner | noise | {"on_the_way": self.queue.copy()}

    def restore(self, snapshot: Snapshot) -> None:
        inner = {k.removeprefix("inner."): v for k, v in snapshot.items() if k.startswith("inner.")}
        self.inner.restore(inner)
        self.queue[:] = snapshot["on_the_way"]
        if self.noise:
            self.noise.restore(snapshot)

    def _sensed(self, fault: Fault, observations: Array, noise: Array, bounds: Any) -> Array:
        """A new array, in which a sensor that reads whole numbers still does."""
        seen = sensed(np, fault, np.asarray(observations, float), noise, bounds)
        if self.is_picture:
            return as_pixels(seen.round())
        seen = seen.copy() if self.sensor_bounds is None else seen  # a user's fault may reuse it
        if len(self.integer_rows):
            seen[self.integer_rows] = seen[self.integer_rows].round()
        return seen


def _stacked(faults: Sequence[Fault]) -> Fault:
    """One fault that acts on each column as that column's own fault does."""
    first = faults[0]
    if all(fault is first for fault in faults):
        return first
    if first.compilable and all(type(fault) is type(first) for fault in faults):
        settings = {name: [getattr(fault, name) for fault in faults] for name in vars(first)}
        differing = {name: each for name, each in settings.items() if len(set(each)) > 1}
        if differing.keys() <= first.range_names.keys() and _alike(differing):
            return first.at({name: np.array(each).T for name, each in differing.items()})
    return _FaultForEachEnv(tuple(faults))


def _alike(settings: Mapping[str, list[Any]]) -> bool:
    """Whether each setting is one number in every env, or a number for each position in all."""
    return all(len({isinstance(v, tuple) for v in each}) == 1 for each in settings.values())


@dataclass(frozen=True)
class _FaultForEachEnv(Fault):
    """Runs faults one column at a time, since a user's code may expect plain numbers."""

    faults: tuple[Fault, ...]

    def sense(self, observations: Array, noise: Array) -> Array:
        pairs = enumerate(self.faults)
        return np.hstack([f.sense(observations[:, [i]], noise[:, [i]]) for i, f in pairs])

    def drive(self, actions: Array) -> Array:
        return np.hstack([fault.drive(actions[:, [i]]) for i, fault in enumerate(self.faults)])

    @property
    def lag(self) -> Array:
        return np.array([fault.lag for fault in self.faults])
