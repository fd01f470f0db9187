"""An ONNX model as a controller: one that polyspan exported, or a plain one of another library."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from polyspan.arrays import Array
from polyspan.errors import InputError, import_extra
from polyspan.formats import check_version, reading, reason
from polyspan.policy.export import contract as ours
from polyspan.policy.export.contract import _named
from polyspan.policy.export.model import KEY
from polyspan.policy.spaces import CONTAINERS, Space
from polyspan.policy.user_controller import MASK_NAMES, Decide, UserController

DTYPES = {"tensor(float)": "float32", "tensor(double)": "float64"}  # the others have NumPy's names


class OnnxController(UserController):
    """In a plain model, the first input is the observation and the first output is the action.

    The parts of a `Dict` go to the inputs that are named after their keys. Any further inputs are
    the state: zeros at first, and then the last outputs of the step before, in their order.
    """

    def __init__(self, path: Path) -> None:
        self.given, self.name, self._session = path, path.name, _session(path)
        self._inputs = {each.name: each for each in self._session.get_inputs()}
        self._outputs = [each.name for each in self._session.get_outputs()]
        self._declared: dict[str, Space] = {}  # the parts of the spaces, if the model is ours
        self._fixed: dict[str, Array] = {}
        self.has_state, self.leaking, self._reset, self._episodes = False, None, None, 0
        if text := self._session.get_modelmeta().custom_metadata_map.get(KEY):
            with reading(f"the contract in {path} is damaged"):
                self._read_contract(path, json.loads(text))

    def check_spaces(self, observation_space: Space, action_space: Space) -> None:
        if not self._declared:
            self._start(observation_space, action_space, False)
            return
        actions = _named(action_space, "action")
        parts = _named(observation_space, "observation") | actions
        for name in sorted(parts.keys() | self._declared.keys()):
            declared, found = self._declared.get(name), parts.get(name)
            if not (declared and found and declared.matches(found, bounds=name in actions)):
                raise InputError(
                    f"in {self.name}, {name} is {declared or 'missing'}, but in the environment it "
                    f"is {found or 'missing'}"
                )

    def _read_contract(self, path: Path, contract: Mapping[str, Any]) -> None:
        if contract["format"] not in range(1, ours.FORMAT):
            check_version(path, contract["format"], ours.FORMAT)
        for name, port in (contract["inputs"] | contract["outputs"]).items():
            if name.partition(".")[0] in ("observation", "action"):
                self._declared[name] = Space.from_json(port | {"shape": port["shape"][1:]})
        known = {*self._declared, ours.STATE, ours.POINT, *MASK_NAMES}
        if others := sorted(self._inputs.keys() - known):
            raise InputError(
                f"{path} also takes {others[0]}, so it is no whole controller; give the policy "
                "file that it was exported from"
            )
        if ours.POINT in self._inputs:
            self._fixed[ours.POINT] = np.array(contract["point"], np.float32)
        self.wrappers = tuple(map(str, contract["wrappers"]))

    def _start(self, observation_space: Space, action_space: Space, sample: bool) -> Decide:
        rows = self._observation_rows(observation_space)
        masked = [name for name in self._inputs if name in MASK_NAMES and name not in rows]
        states = [name for name in self._inputs if name not in {*rows, *masked, *self._fixed}]
        actions = [*_named(action_space, "action")] if self._declared else self._outputs[:1]
        others = [name for name in self._outputs if name not in actions]
        if len(others) < len(states):
            raise InputError(
                f"{self.name} has the input {states[-1]!r}, which is neither the observation nor "
                "a state that one of its outputs gives back"
            )
        wanted = actions + others[len(others) - len(states) :]
        feed = self._fixed | {name: self._tensor(name, 0) for name in states}
        self.has_state = bool(states)

        def decide(column: Array, mask: Array | None) -> Any:
            feed.update(
                {name: self._tensor(name, column[which, 0]) for name, which in rows.items()}
            )
            feed.update({name: self._tensor(name, 1 if mask is None else mask) for name in masked})
            results = self._session.run(wanted, feed)
            feed.update(zip(states, results[len(actions) :], strict=True))
            if self._declared:  # a fixed batch repeats the observation, so any row will do
                flat = np.concatenate([each[0].ravel() for each in results[: len(actions)]])
                return action_space.items(action_space.unflatten(flat[:, None]))[0]
            return _plain_action(results[0], action_space, mask)

        return decide

    def _observation_rows(self, space: Space) -> dict[str, Array]:
        """For each input that takes the observation, the rows of a flat one that go into it."""
        parts = _named(space, "observation")
        ends = np.cumsum([part.width for part in parts.values()])[:-1]
        rows = dict(zip(parts, np.split(np.arange(space.width), ends), strict=True))
        if self._declared:
            return rows
        rows = {name.removeprefix("observation."): which for name, which in rows.items()}
        if not rows.keys() <= self._inputs.keys():
            rows = {next(iter(self._inputs)): np.arange(space.width)}
        for name, which in rows.items():
            shape = self._shape(name)
            if len(which) not in (np.prod(shape), np.prod(shape[1:])):
                raise InputError(
                    f"the input {name!r} of {self.name} has the shape {self._inputs[name].shape}, "
                    f"but the environment's observation space is {space}"
                )
            if len(space.shape) == 3 and shape[-3:] == [space.shape[2], *space.shape[:2]]:
                rows[name] = which.reshape(space.shape).transpose(2, 0, 1).ravel()  # channels first
        return rows

    def _shape(self, name: str) -> list[int]:
        """That of an input, with a batch of one unless the model fixes another."""
        return [size if isinstance(size, int) else 1 for size in self._inputs[name].shape]

    def _tensor(self, name: str, values: Any) -> Array:
        kind = self._inputs[name].type
        dtype = DTYPES.get(kind) or kind.removeprefix("tensor(").removesuffix(")")
        return np.resize(np.asarray(values).astype(dtype), self._shape(name))


def _session(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"there is no ONNX file at {path}")
    runtime = import_extra("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4  # its errors are raised too
    try:
        session = runtime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors have no common base
        raise InputError(f"{path} is damaged or is not an ONNX model: {reason(error)}") from error
    if not session.get_inputs():
        raise InputError(f"{path} has no input for the observation")
    return session


def _plain_action(output: Any, space: Space, mask: Array | None) -> Any:
    """For a `Discrete` action, a model may give a logit or a value for each option."""
    output = np.asarray(output)
    if space.kind == "Discrete" and output.size == space.high[0] - space.low[0] + 1 > 1:
        if np.isnan(output).any():
            return np.nan
        return space.low[0] + np.where(True if mask is None else mask, output, -np.inf).argmax()
    if space.kind in CONTAINERS and output.size == space.width:
        return space.items(space.unflatten(output.reshape(-1, 1)))[0]
    return output
