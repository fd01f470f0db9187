"""What an environment is and does, as a record by which a later run can tell whether it changed."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from polyspan.envs.attributes import checksum, plain_values, settings_of
from polyspan.envs.classic.equations import Equations
from polyspan.envs.tasks import FAMILIES, Task
from polyspan.envs.users.probing import Trace, differ, probe, random_actions, summary, trace_of
from polyspan.envs.vec_env import VecEnv
from polyspan.seeds import stream

Record = dict[str, Any]
VERSION = 1
MIN_STEPS, MAX_STEPS = 12, 1000  # of each of the two instances that are probed
STEPS_PER_PROBING_STEP = 200
STATES, STEPS_FROM_EACH = 96, 4  # for `Equations`


def identify(
    task: Task, steps: int | None = None, *, envs: VecEnv | None = None
) -> tuple[Record, int]:
    """Return a JSON record of `task` with no user's text in it, and the steps that this took.

    An environment that we can make is run twice on the same seeds and actions, and only what
    repeats is kept. That takes 1% of the `steps` of the work ahead, from 24 to 2,000; within that
    limit, a fast environment also finishes its first episode. An environment object may be a real
    machine, so it is never reset or stepped. Nor are `envs`, the task's only instance if it is
    already open; no other is then made.
    """
    settings = plain_values("faults", task.all_faults)
    record: Record = {
        "version": VERSION,
        "parts": {"faults": ", ".join(type(each).__name__ for each in task.all_faults) or "none"},
        "settings": settings,
        "traces": {},
    }
    family = task.family
    record["parts"]["variant"] = task.variant or "none"
    for name, value in (task.physics if family else task.factors).items():
        settings |= plain_values(name, value)
    if family:
        record["parts"]["class"] = type(family).__name__
        if family is FAMILIES.get(family.id):
            return record, 0
        if isinstance(family, Equations):
            _add_equations(record, family)
            return record, 0
    if task.is_object and not envs:
        with replace(task, faults=()).open(1) as opened:
            return identify(task, envs=opened)
    arguments, taken = _arguments(task), 0
    if envs and not family:
        record["parts"] |= _parts(envs)
        found = settings_of(envs.layers, unused=False)
        settings |= found if task.is_object else _without_paths(found)
    else:
        bare = replace(task, faults=(), systems=())
        system: Any = bare.drawn(1).systems[0] if bare.varies else bare
        length = MAX_STEPS if steps is None else steps // STEPS_PER_PROBING_STEP
        taken = _add_probed(record, system, min(max(length, MIN_STEPS), MAX_STEPS))
    # An argument that the steps have changed, such as a list that they log to, is no setting.
    settings |= {name: now for name, now in _arguments(task).items() if arguments.get(name) == now}
    return record, taken


def differences(old: Mapping[str, Any] | None, new: Mapping[str, Any]) -> list[str]:
    """What has changed, in words. Only what both records hold is compared, so `old` may be None."""
    if not old or old.get("version") != new["version"]:
        return []
    changes = [
        _change(name, before, new[section][name])
        for section in ("parts", "settings")
        for name, before in old[section].items()
        if new[section].get(name, before) != before
    ]
    traces = [k for k, before in old["traces"].items() if differ(before, new["traces"].get(k, []))]
    if traces:
        changes.append(f"the same seeds and actions now give other {' and '.join(traces)}")
    return changes


def _change(name: str, before: Any, now: Any) -> str:
    if isinstance(before, dict) or isinstance(now, dict):  # a checksum would tell the user nothing
        return f"the environment's {name} has changed"
    return f"the environment's {name} was {before} and is now {now}"


def _arguments(task: Task) -> Record:
    given = dict(task.source.keywords) if isinstance(task.source, partial) else {}
    if task.varies and not isinstance(task.source, str):
        given["drawing function"] = task.source  # one system does not show all that it can draw
    named = (given | dict(task.kwargs)).items()
    return {key: leaf for name, value in named for key, leaf in plain_values(name, value).items()}


def _parts(envs: VecEnv) -> Record:
    return {
        "class": type(envs.layers[0]).__name__,
        "list of wrappers": ", ".join(envs.wrappers) or "empty",
        **_spaces(envs),
    }


def _spaces(owner: VecEnv | Equations) -> Record:
    return {
        "time limit": owner.limit,
        "observation shape": str(sorted(leaf.shape for leaf in owner.observation_space.leaves)),
        "action space": {"text": checksum(repr(owner.action_space))},
    }


def _without_paths(settings: Record) -> Record:
    """Text other than a word is mostly a path, an address or a token, and may differ each time."""
    return {k: v for k, v in settings.items() if not isinstance(v, dict) or v.get("word", True)}


def _add_probed(record: Record, task: Task, length: int) -> int:
    runs: list[tuple[Record, Trace]] = []
    most = MAX_STEPS
    for _ in range(2):  # one after the other, since some simulators allow only one instance
        with task.open(1) as envs:
            record["parts"] |= _spaces(envs) if task.family else _parts(envs)
            found = settings_of([task.family] if task.family else envs.layers, unused=True)
            runs.append((_without_paths(found), probe(envs, length, most).trace))
        length, most = max(length, len(runs[0][1]["rewards"])), 0
    (settings, trace), (settings_again, trace_again) = runs
    record["settings"] |= {k: v for k, v in settings.items() if settings_again.get(k, ...) == v}
    repeated = {name: values for name, values in trace.items() if values == trace_again[name]}
    # Rewards or ends with few possible values can repeat by chance in a random environment.
    if len(repeated) < len(trace):
        repeated = {name: values for name, values in repeated.items() if len(set(values)) > 8}
    record["traces"] = repeated
    return len(trace["rewards"]) + len(trace_again["rewards"])


@np.errstate(all="ignore")
def _add_equations(record: Record, equations: Equations) -> None:
    """Equations take any state, so they are also tried far from where episodes start."""
    record["parts"] |= _spaces(equations)
    record["settings"] |= settings_of([equations], unused=True)
    for name, value in vars(equations).items():
        record["settings"] |= plain_values(name, value)
    uniform = stream(0, "probing").random((2, len(equations.start_spread), STATES))
    distance = np.resize([0, 0, 1, 10, 100, 1000], STATES)
    state = equations.starts(uniform[0]) + distance * (2 * uniform[1] - 1)
    factors = {name: np.float64(1.25) for name in equations.factors}
    actions = random_actions(equations.action_space, STATES * STEPS_FROM_EACH)
    rows = []
    for action in np.split(actions, STEPS_FROM_EACH, axis=1):
        try:
            state, rewards, terminated = equations.step(np, state, action, factors)
            rows.append((summary(equations.observe(np, state)), rewards, terminated))
        except IndexError:  # a look-up table does not reach that far, so go on from start states
            state = equations.starts(uniform[0])
    record["traces"] = trace_of(*np.array(rows, float).reshape(-1, 3, STATES).transpose(1, 0, 2))
