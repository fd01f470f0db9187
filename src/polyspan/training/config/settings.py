"""The settings of a run, and how defaults, a preset, a file and arguments add up to them."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from polyspan.envs.tasks import Task
from polyspan.errors import InputError
from polyspan.formats import check_version
from polyspan.policy.policy import Policy
from polyspan.settings import Bounds, Checked, Seed, build, choose, fields_of, with_valid_keys
from polyspan.training.algorithms import ALGORITHMS
from polyspan.training.algorithms.base import Algorithm
from polyspan.training.algorithms.ppo import Proximal
from polyspan.training.config import defaults, rules
from polyspan.training.config.profile import Profile, RandomPlay
from polyspan.training.methods import METHODS
from polyspan.training.methods.base import Method
from polyspan.training.networks import MLP

FORMAT = 1
Budget = Annotated[int, Bounds(1, 10**12)]
SPAN_SETTINGS_UP_TO_0_3 = ("together", "spread", "stress", "effort")
PLUGINS: dict[str, Any] = {"algo": ALGORITHMS, "method": METHODS}


@dataclass(frozen=True)
class Settings(Checked):
    algo: Algorithm
    method: Method
    network: MLP
    steps: Budget | None = None
    episodes: Budget | None = None
    seed: Seed = 0
    normalise_observations: bool = True
    smoothing: Annotated[int, Bounds(1, 1_000_000)] = 50  # episodes in the moving average
    log_info: tuple[str, ...] | None = None  # keys of the environment's `info`

    @property
    def budget(self) -> int:
        """In steps or in episodes, whichever is given."""
        return self.steps or self.episodes or 0

    def to_table(self) -> dict[str, Any]:
        """Plain data, in the form of a settings file."""
        table = fields_of(self)
        table |= {key: registry.table(table[key]) for key, registry in PLUGINS.items()}
        table |= {"network": dataclasses.asdict(self.network)}
        plain = json.dumps({"format": FORMAT} | table, default=repr)  # a plug-in may hold anything
        return json.loads(
            plain, object_hook=lambda t: {k: v for k, v in t.items() if v is not None}
        )

    def extras(self) -> list[str]:
        """Everything in force that goes beyond the algorithm's bare formula."""
        algo = self.algo
        extras = {
            "observation scaling": self.normalise_observations,
            "critic with return scaling": algo.has_critic and not algo.off_policy,
            "reward scaling": algo.off_policy,
            "advantage scaling": algo.normalise_advantages,
            f"gradient clipping at {algo.max_grad_norm:g}": algo.max_grad_norm,
            f"entropy bonus {algo.entropy_bonus:g}": algo.entropy_bonus,
            f"bound penalty {algo.bound_penalty:g}": algo.bound_penalty and not algo.off_policy,
            "falling learning rate": algo.anneal,
        }
        return [name for name, in_force in extras.items() if in_force]


KEYS = tuple(field.name for field in dataclasses.fields(Settings))


def setting_key(name: str) -> str:
    """The top-level key that was meant. A setting that belongs in a table is pointed there."""
    tables: dict[str, Any] = {
        "algo": ALGORITHMS.kinds.values(),
        "method": METHODS.kinds.values(),
        "network": [MLP],
    }
    for table, kinds in tables.items():
        if any(name == field.name for kind in kinds for field in dataclasses.fields(kind)):
            raise InputError(f"unknown setting {name!r} (did you mean '{table}.{name}'?)")
    return choose(name, KEYS, "setting")


def resolve(
    task: Task,
    *layers: Mapping[str, Any],
    preset: str | None = None,
    num_envs: int | None = None,
    stored: Mapping[str, Any] | None = None,
    start: Policy | None = None,
    profile: Profile | None = None,
) -> Settings:
    """Lay a resumed run's `stored` settings, the `preset` and each layer over the task's defaults.

    The settings of a policy to `start` from take the place of those defaults. `num_envs` is for an
    environment object, which brings its own number of environments. A task that is not built in
    needs its `profile`, or it gets the plain defaults of the settings classes.
    """
    if preset is not None:
        layers = (defaults.PRESETS[choose(preset, defaults.PRESETS, "preset")], *layers)
    table: dict[str, Any] = {"algo": {}, "method": {}, "network": {}}
    for layer in (stored or {}, *layers):
        table = _overlaid(table, layer)
    inherited = _inherited(start) if start else {"algo": {}, "network": {}}
    algo = inherited.pop("algo")
    for key, name in (("algo", algo.get("name", "ppo")), ("method", "single" if start else "span")):
        if isinstance(table[key], dict):
            table[key].setdefault("name", name)
    name = ALGORITHMS.table(table["algo"])["name"]
    # A run that an older release began must not gain what that release did not have.
    tuned = _by_rules(profile, table) if profile and not stored else tuned_for(task)
    tuned = _of_algorithm(name, tuned)
    own = _algorithm_defaults(table["algo"], tuned)
    if isinstance(table["algo"], Mapping) and table["algo"]["name"] in ALGORITHMS.kinds:
        same = table["algo"]["name"] == algo.get("name")
        own |= {key: value for key, value in algo.items() if same or key == "gamma"}
    if "episodes" not in table:
        table.setdefault("steps", tuned["steps"])
    if start and (name in defaults.OFF_POLICY) != (algo.get("name") in defaults.OFF_POLICY):
        inherited["network"].pop("critic", None)  # the two kinds of critic have little in common
    network = tuned.get("network", {}) | inherited.pop("network")
    table["network"] = build(MLP, network | table["network"], "network")
    table["algo"] = _algorithm(table["algo"], own, num_envs)
    table["method"] = METHODS.make(table["method"])
    return Settings(**inherited | table)


def resolve_for(task: Task, *layers: Mapping[str, Any], preset: str | None = None) -> Settings:
    """The settings that `train` would use. It opens an environment that is not built in."""
    settings = resolve(task, *layers, preset=preset)
    if tuned_for(task):
        return settings
    play = random_play(task, settings)
    with task.nominal().open(1, randomise=True) as envs:
        return resolve(task, *layers, preset=preset, profile=Profile.of(task, envs, play))


def random_play(task: Task, settings: Settings) -> RandomPlay | None:
    """It is also played where no default needs it, so that a settings file repeats its run.

    Some simulators allow only one instance, so no spare one is made for a run of one.
    """
    may_play = settings.steps and (task.family or settings.algo.num_envs > 1)
    return RandomPlay.of(task, settings.budget) if may_play else None


def tuned_for(task: Task) -> dict[str, Any]:
    """The defaults of a built-in task. They are empty for any other."""
    built_in = isinstance(task.source, str) and not task.registered
    return defaults.TASKS.get(task.source, {}) if built_in else {}


def without_plugins(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Stored settings without the user's own algorithm or method: a file imports no code."""
    return {k: v for k, v in stored.items() if not (k in PLUGINS and ":" in v["name"])}


def shape_of(policy: Policy) -> dict[str, Any]:
    """The network's settings that a fine-tuning cannot change."""
    widths = tuple(layer.bias.shape[1] for layer in policy.actor.layers[:-1])
    shape = {"actor": widths, "activation": policy.activation, "convolutions": policy.convolutions}
    size = policy.actor.memory_size
    return shape | ({"memory": "gru", "memory_size": size} if size else {"memory": "none"})


def _inherited(start: Policy) -> dict[str, Any]:
    """All of its settings but the method, the budget, the seed and the keys to log."""
    stored = start.origin.get("settings", {})
    algo = dict(stored.get("algo", {}))
    if algo.get("name") not in ALGORITHMS.kinds:
        algo = {key: value for key, value in algo.items() if key == "gamma"}
    network = {**stored.get("network", {}), **shape_of(start), "history": start.history_length}
    plain = {key: stored[key] for key in ("normalise_observations", "smoothing") if key in stored}
    return plain | {"algo": algo, "network": network}


def _overlaid(table: dict[str, Any], layer: Mapping[str, Any]) -> dict[str, Any]:
    given = {
        k: v
        for k, v in with_valid_keys(layer, (*KEYS, "format"), "setting").items()
        if v is not None
    }
    if "format" in given:  # a file that polyspan wrote
        check_version("the settings file", given.pop("format"), FORMAT)
        if isinstance(method := given.get("method"), Mapping) and method.get("name") == "span":
            given["method"] = {k: v for k, v in method.items() if k not in SPAN_SETTINGS_UP_TO_0_3}
    if "steps" in given and "episodes" in given:
        raise InputError("give the budget in steps or in episodes, not both")
    if "steps" in given or "episodes" in given:
        table = {k: v for k, v in table.items() if k not in ("steps", "episodes")}
    if isinstance(network := given.get("network", {}), MLP):
        network = dataclasses.asdict(network)
    names = (field.name for field in dataclasses.fields(MLP))
    given["network"] = table["network"] | with_valid_keys(network, names, "network setting")
    for key, registry in PLUGINS.items():
        if key in given and not isinstance(given[key], registry.base):
            old, new = registry.table(table[key]), registry.table(given[key])
            new = {str(name).casefold().replace("-", "_"): value for name, value in new.items()}
            # Settings made for one algorithm or method do not carry over to another.
            another = "name" in old and new.get("name", old["name"]) != old["name"]
            given[key] = new if another else old | new
    return table | given


def _by_rules(profile: Profile, given: Mapping[str, Any]) -> dict[str, Any]:
    """Defaults in the form of a built-in task's, from the rules that suit what is `given`."""
    network = given["network"]
    convolutions = bool(not network.get("history") and network.get("convolutions", True))
    user_sized_rollouts = ALGORITHMS.table(given["algo"]).keys() & {"num_envs", "minibatches"}
    steps = None if user_sized_rollouts else given.get("steps")
    tuned: dict[str, Any] = {}
    for choice in rules.choices(profile, steps, Proximal.num_envs, convolutions=convolutions):
        tuned.setdefault(choice.table, {})[choice.name] = choice.value
    return tuned


def _of_algorithm(name: str, tuned: Mapping[str, Any]) -> dict[str, Any]:
    """`tuned`, with the "steps" and the "network" that hold for the algorithm `name`."""
    general, own = defaults.OFF_POLICY.get(name, tuned), dict(tuned.get(name, {}))
    steps = own.pop("steps", general.get("steps", defaults.STEPS))
    network = general.get("network", {}) | own.pop("network", {})
    return {**tuned, name: own, "steps": steps, "network": network}


def _algorithm_defaults(algo: Any, tuned: Mapping[str, Any]) -> dict[str, Any]:
    """The task's settings for a built-in algorithm that was given by name."""
    kind = ALGORITHMS.kinds.get(algo["name"]) if isinstance(algo, Mapping) else None
    if kind is None:
        return {}
    names = {field.name for field in dataclasses.fields(kind)}
    shared = {name: value for name, value in tuned.get("all", {}).items() if name in names}
    proximal = tuned.get("proximal", {}) if issubclass(kind, Proximal) else {}
    return shared | proximal | tuned.get(algo["name"], {})


def _algorithm(given: Any, tuned: dict[str, Any], num_envs: int | None) -> Algorithm:
    is_table = isinstance(given, Mapping)
    algo = ALGORITHMS.make(tuned | given if is_table else given)
    if num_envs is not None:
        changes: dict[str, Any] = {"num_envs": num_envs}
        # Keep the rollout's size, unless the user has set its length.
        if is_table and algo.rollout_steps and "rollout_steps" not in given:
            changes["rollout_steps"] = max(1, algo.rollout_steps * algo.num_envs // num_envs)
        algo = dataclasses.replace(algo, **changes)
    if algo.rollout_steps and algo.minibatches > algo.rollout_steps * algo.num_envs:
        raise InputError(
            f"minibatches must be at most the {algo.rollout_steps * algo.num_envs} steps of a "
            f"rollout (num_envs × rollout_steps), not {algo.minibatches}"
        )
    return algo
