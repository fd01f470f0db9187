"""Replaying segments on a Gymnasium `MujocoEnv`, by setting MuJoCo's state and calling `step`."""

from typing import Any

import mujoco
import numpy as np

from polyspan.arrays import Array
from polyspan.envs.mujoco.editing import NO_WARNINGS
from polyspan.envs.mujoco.family import Segments
from polyspan.envs.mujoco.physics import Disable, State, silenced, state_columns
from polyspan.envs.users.spaces import from_gymnasium

WHOLE = State.mjSTATE_INTEGRATION.value
PROBE_EPISODES, PROBE_STEPS = 3, 12


class Replayer:
    def __init__(self, env: Any) -> None:
        env.reset(seed=0)  # Gymnasium refuses to step before that
        self.env, self.core = env, env.unwrapped
        self.model, self.data = self.core.model, self.core.data
        self.observation_space = from_gymnasium(env.observation_space, "observation")
        self.action_space = from_gymnasium(env.action_space, "action")
        self.model.opt.disableflags |= Disable.mjDSBL_AUTORESET.value  # it would hide instability
        self.columns = state_columns(self.model)["state"]
        self.blank = self._row(mujoco.MjData(self.model))
        self.rest_state = self.blank[self.columns]

    def step_seconds(self) -> float:
        """Measured, since a wrapper may repeat each action."""
        self.env.reset(seed=0)
        start = self.data.time
        self._step(self.action_space.nearest_zero[:, 0])
        timestep: float = self.model.opt.timestep
        return timestep * round(float(self.data.time - start) / timestep)

    def is_faithful(self) -> bool:
        """Whether setting MuJoCo's state reproduces what the environment does after a reset.

        It does not where a goal, a clock or a filter lives in Python, or where there is noise.
        """
        if not hasattr(self.core, "_get_obs"):  # the name that Gymnasium's own tasks use
            return False
        rng, space = np.random.default_rng(0), self.action_space
        states, actions, results = [], [], []
        for seed in range(PROBE_EPISODES):
            first = self.observation_space.flatten(self.env.reset(seed=seed)[0])
            states.append(self._row(self.data)[self.columns])
            unwrapped = self.core._get_obs()
            if not self._is_like(unwrapped, first):
                return False
            for _ in range(PROBE_STEPS):
                actions.append(rng.uniform(-1, 1, (space.width, 1)).clip(*space.bounds)[:, 0])
                observation, reward, ended = self._step(actions[-1])
                results.append(np.append(observation, reward))
                states.append(self._row(self.data)[self.columns])
                if ended:
                    break
            states.pop()
        self.env.reset(seed=PROBE_EPISODES)
        # Backwards, so that no step can profit from what the one before it left behind.
        again = self.replay(np.array(states[::-1]).T, np.array(actions[::-1]).T[None])
        true = np.array(results[::-1]).T
        errors = np.abs(np.vstack([again.observations[0], again.rewards]) - true).max(axis=1)
        # A reward may read positions that lag the state by part of a step.
        tolerances = np.append(np.full(len(true) - 1, 1e-3), 0.05)
        return bool((errors <= tolerances * true.std(axis=1) + 1e-6).all())

    @silenced()
    def observe_states(self, states: Array) -> Array:
        observations = np.empty((self.observation_space.width, states.shape[1]))
        for index, state in enumerate(states.T):
            self._place(state)
            observations[:, index] = self.observation_space.flatten(self.core._get_obs())
        return observations

    @silenced()
    @np.errstate(all="ignore")
    def replay(self, states: Array, actions: Array) -> Segments:
        steps, count = len(actions), states.shape[1]
        result = Segments(
            np.full((steps, self.observation_space.width, count), np.nan),
            np.full((steps, count), np.nan),
            np.full(states.shape, np.nan),
        )
        for index, state in enumerate(states.T):
            self._place(state)
            for step in range(steps):
                observation, reward, _ = self._step(actions[step, :, index])
                state = self._row(self.data)[self.columns]
                warned = self.data.warning.number.max() > NO_WARNINGS
                if warned or not np.abs(state).max() <= mujoco.mjMAXVAL:
                    break
                result.observations[step, :, index] = observation
                result.rewards[step, index] = reward
            else:
                result.states[:, index] = state
        return result

    def _place(self, state: Array) -> None:
        row = self.blank.copy()
        row[self.columns] = state
        mujoco.mj_setState(self.model, self.data, row, WHOLE)
        self.data.warning.number[:] = NO_WARNINGS
        mujoco.mj_forward(self.model, self.data)

    def _step(self, action: Array) -> tuple[Array, float, bool]:
        space = self.action_space
        [value] = space.items(space.unflatten(action[:, None]))
        observation, reward, terminated, truncated, _ = self.env.step(value)
        return self.observation_space.flatten(observation), reward, terminated or truncated

    def _row(self, data: mujoco.MjData) -> Array:
        row = np.empty(mujoco.mj_stateSize(self.model, WHOLE))
        mujoco.mj_getState(self.model, data, row, WHOLE)
        return row

    def _is_like(self, unwrapped: Any, flat: Array) -> bool:
        """Whether the wrappers leave the observation as it is."""
        inner = from_gymnasium(self.core.observation_space, "observation").flatten(unwrapped)
        return inner.shape == flat.shape and np.allclose(inner, flat)
