"""The simulator of a search or a monitor, and how it comes back from a folder.

A folder holds its ranges and other numbers, but no text argument, and nothing that it names is
imported. So the user names their own simulator again, and the stored numbers are put back.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

from polyspan.adaptation.folder import Record
from polyspan.envs.compatibility import check_compatible
from polyspan.envs.faults import FAULTS
from polyspan.envs.naming import source_name
from polyspan.envs.ranges import read_ranges
from polyspan.envs.storing import has_hidden_text, stored_kwargs_and_faults, stored_value
from polyspan.envs.tasks import Environment, Task, task
from polyspan.envs.vec_env import VecEnv
from polyspan.errors import InputError
from polyspan.policy.agent import Agent
from polyspan.policy.policy import Policy
from polyspan.policy.spaces import Space
from polyspan.recordings.reading import read_logs
from polyspan.recordings.recording import Recording
from polyspan.redaction import HIDDEN
from polyspan.settings import checked

CHANGES = ("variant", "factors", "kwargs", "faults")


class Source:
    """`record` describes the simulator. Without the `given` one, logs can still be read."""

    def __init__(self, record: Record, given: Task | None = None) -> None:
        self.record, self._given = dict(record), given
        self.name: str = checked("name", record["name"], str)
        self.dt: float | None = checked("dt", record["dt"], float | None)
        kinds = {"source": str, "factors": dict, "kwargs": dict, "faults": list}
        if wrong := [key for key, kind in kinds.items() if not isinstance(record[key], kind)]:
            raise TypeError(f"the simulator's {wrong[0]} is malformed")

    @classmethod
    def checked(cls, simulator: Environment, policy: Policy | Agent, algo: Any = None) -> Self:
        """Refuse now a simulator that would fail once a trial has been spent."""
        from polyspan.calibration.preparation import check_sensors

        if (given := task(simulator)).is_object:
            raise InputError(
                "the simulator must be one that polyspan can make and vary, such as an id, a class "
                "or a function, and not an environment object"
            )
        with given.nominal().open(1) as envs:
            check_sensors(given, envs.observation_space)
            try:
                check_compatible(policy, envs)
            except InputError as error:
                raise InputError(f"the simulator does not suit the policy: {error}") from None
            if algo is not None:
                _check_algo(algo, given, envs, policy if isinstance(policy, Policy) else None)
        dt = getattr(given.physics_family, "dt", None)
        return cls(_described(given) | {"dt": dt and float(dt)}, given)

    @property
    def needs_naming(self) -> bool:
        """Whether the record alone cannot make it, since it is the user's code or has text."""
        return self._stored is None

    @property
    def task(self) -> Task:
        if found := self._given or self._stored:
            return found
        raise InputError(
            f"polyspan cannot make the simulator {self.name:.200} from the folder alone; name "
            "it again, with any text arguments, as simulator=... or --simulator"
        )

    @cached_property
    def _stored(self) -> Task | None:
        try:
            return Task.from_json(self.record)
        except InputError:
            return None

    @cached_property
    def _spaces(self) -> tuple[Space, Space]:
        with self.task.nominal().open(1) as envs:
            return envs.observation_space, envs.action_space

    def supply(self, simulator: Environment) -> None:
        """Take the simulator again, with or without the changes that it had at first."""
        given, keys = task(simulator), ("source", "model", *CHANGES)
        if _described(given)["source"] == self.record["source"]:
            given = with_stored_changes(given, self.record)
        if any(_described(given).get(key) != self.record.get(key) for key in keys):
            raise InputError(f"the folder's simulator is {self.name:.200}, not {given}")
        self._given = given

    def read(
        self, logs: Any, policy: Policy | None, options: Mapping[str, Any]
    ) -> tuple[Recording, ...]:
        """With the columns in the order of the policy's spaces, or else of the simulator's."""
        spaces = (policy.observation_space, policy.action_space) if policy else self._spaces
        options = {"simulator_dt": self.dt, **options} if self.dt else options
        return tuple(read_logs(logs, *spaces, **options))


def with_stored_changes(given: Task, record: Record) -> Task:
    """`given` with those changes of a task's `record` that it does not state itself."""
    kwargs = {k: read_ranges(v) for k, v in record["kwargs"].items() if k not in given.kwargs}
    faults = [] if given.faults else record["faults"]
    missing = [f"the argument {key}" for key, value in kwargs.items() if has_hidden_text(value)]
    missing += ["its model"] * bool(record.get("model") and not given.model)
    missing += ["its faults"] * any(
        f["name"] not in FAULTS.kinds or has_hidden_text(f) for f in faults
    )
    if missing:
        raise InputError(
            f"text arguments and code are not stored, so the simulator {record['name']:.200} "
            f"needs {' and '.join(missing)} again (--simulator-kwargs, -model or -fault)"
        )
    whole = task(given, variant=given.variant or record["variant"], kwargs=kwargs, faults=faults)
    whole = whole.scaled({k: v for k, v in record["factors"].items() if k not in given.factors})
    # In the stored order, so that the task has the same name and the fit the same parameters.
    return replace(whole, kwargs=dict.fromkeys(record["kwargs"]) | dict(whole.kwargs))


def _check_algo(algo: Any, simulator: Task, envs: VecEnv, start: Policy | None) -> None:
    from polyspan.training.config import resolve
    from polyspan.training.environments import check_trainable

    check_trainable(
        resolve(simulator, {"algo": algo, "method": "single"}, start=start), envs, start
    )


def _described(simulator: Task) -> dict[str, Any]:
    """`Task.to_json`, with the changes also of a task that was not named by an id."""
    return simulator.to_json() | {
        "source": source_name(simulator.source).rpartition(":")[2],
        "model": HIDDEN if simulator.model else None,
        "variant": simulator.variant,
        "factors": {name: stored_value(value) for name, value in simulator.factors.items()},
        **stored_kwargs_and_faults(simulator),
    }
