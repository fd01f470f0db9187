"""A policy against an environment's spaces and wrappers, and Gymnasium's vector environments."""

import traceback
from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from hypothesis import given
from hypothesis import strategies as st
from probes import SMALL, Steady, random_policy

import polyspan as ps
from polyspan.envs.compatibility import check_compatible, wrapper_effects
from polyspan.envs.users.spaces import from_gymnasium, to_gymnasium

OPEN = spaces.Box(-np.inf, np.inf, (2,), np.float32)
# Forking a process that has run JAX can deadlock.
Async = partial(AsyncVectorEnv, context="spawn")


class Gauge(gym.Env):
    """Shows a level near 300 and its age, always in the same array."""

    def __init__(self, seen=OPEN, bound=1.0):
        self.observation_space, self.action_space = seen, spaces.Box(-bound, bound, (1,))
        self.buffer = np.zeros(2, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.buffer[:] = self.np_random.uniform(290, 310), 0
        return self.buffer, {}

    def step(self, action):
        self.buffer[1] += 1
        return self.buffer, float(action[0]), False, bool(self.buffer[1] == 3), {}


class Halves(gym.Wrapper):
    def step(self, action):
        action /= 2
        return self.env.step(action)


class Repeats(gym.Wrapper):
    def step(self, action):
        result = self.env.step(action)
        return result if result[3] else self.env.step(action)


class Logs(gym.Wrapper):
    def step(self, action):
        seen, reward, *rest = self.env.step(action)
        return seen.astype(float), 2 * reward, *rest


def shifted(env, space=None):
    return wrappers.TransformObservation(env, lambda seen: seen - 300, space)


def episode(envs, steps=3):
    count = envs.num_envs
    seen = [envs.reset(np.arange(count), list(range(count)))]
    for _ in range(steps):
        seen.append(envs.step(np.full((1, count), 0.5), np.ones(count, bool)).observations)
    return np.array(seen)


def trained_on(env, *, old=False):
    """A random policy with the origin that training gives it, or that version 0.3.0 gave it."""
    policy = random_policy(env)
    with ps.task(env).open(2, steps=100, workers=0) as envs:
        for _ in range(5):
            episode(envs)
        effects = {} if old else {"wrapper_effects": wrapper_effects(envs)}
        return replace(policy, origin={"env": {"wrappers": list(envs.wrappers)}, **effects})


def check(policy, env):
    with ps.task(env).open(1) as envs:
        return episode(check_compatible(policy, envs))


@pytest.mark.parametrize("old", [False, True])
@pytest.mark.parametrize("wrap", [shifted, Halves, Repeats])
def test_a_wrapper_that_changed_values_is_needed_again(wrap, old):
    name = type(wrap(Gauge())).__name__
    for env in (lambda: wrap(Gauge()), wrap(Gauge()), SyncVectorEnv([lambda: wrap(Gauge())])):
        policy = trained_on(env, old=old)
        with pytest.raises(ps.InputError, match=f"trained behind {name}"):
            check(policy, Gauge)
        check(policy, wrappers.DelayObservation(wrap(Gauge()), 1))
    machine = Gauge()
    machine.metadata = {"includes": [name]}
    check(policy, machine)


def test_wrappers_that_changed_nothing_are_not_needed():
    def make():
        env = wrappers.TransformObservation(Gauge(), lambda seen: seen, None)
        return Logs(wrappers.NormalizeReward(wrappers.TimeLimit(env, 9)))

    assert check(trained_on(make), Gauge)[0, 0] > 290
    old = trained_on(lambda: wrappers.RecordEpisodeStatistics(Gauge()), old=True)
    assert check(old, Gauge)[0, 0] > 290


def test_an_environment_that_declares_what_the_wrapper_gave_needs_none():
    centred = spaces.Box(-300, 300, (2,))
    policy = trained_on(lambda: shifted(Gauge(), centred))
    check(policy, Gauge(centred))
    with pytest.raises(ps.InputError, match="TransformObservation"):
        check(policy, Gauge(spaces.Box(0, 600, (2,))))


def test_watching_leaves_the_users_object_as_it_was():
    env = Logs(Gauge())
    trained_on(env)
    assert "step" not in vars(env) and "step" not in vars(env.env)


def normalised():
    return wrappers.NormalizeObservation(Gauge())


def test_a_new_normalising_wrapper_gets_the_statistics_of_training():
    policy, own = trained_on(normalised), normalised()
    with ps.task(Gauge).open(2) as envs:
        raw = episode(envs)
    expected = (raw[:, :, 0] - raw.mean(axis=(0, 2))) / raw.std(axis=(0, 2))
    for env in (normalised, own, wrappers.vector.NormalizeObservation(SyncVectorEnv([Gauge]))):
        # The wrapper starts from a prior at zero, which widens its variance a little.
        np.testing.assert_allclose(check(policy, env)[:, :, 0], expected, rtol=0.15)
    assert own.obs_rms.count < 1 and own.update_running_mean
    with pytest.raises(ps.InputError, match="trained behind NormalizeObservation"):
        check(policy, Gauge)


def test_a_policy_without_those_statistics_needs_the_wrapper_that_has_them():
    policy = trained_on(used := normalised(), old=True)
    check(policy, used)
    with pytest.raises(ps.InputError, match="does not hold its statistics"):
        check(policy, normalised)


def test_training_records_what_its_wrappers_did():
    def make():
        return Logs(normalised())

    policy = ps.train(make, steps=600, method="single", **SMALL)
    assert abs(policy.origin["wrapper_effects"]["statistics"][0]["mean"][0] - 300) < 2
    assert len(ps.evaluate(policy, normalised, 2).returns) == 2
    with pytest.raises(ps.InputError, match="behind NormalizeObservation, which"):
        ps.evaluate(policy, Gauge)


def test_observation_bounds_and_float_widths_may_differ_but_action_bounds_may_not():
    policy = random_policy(Gauge)
    wider = Gauge(spaces.Box(0, 500, (2,), np.float64))
    assert ps.evaluate(policy, wider).mean == ps.evaluate(policy, Gauge).mean
    with pytest.raises(ps.InputError, match="action space"):
        ps.evaluate(policy, Gauge(bound=2.0))


class Keyed(Steady):
    def __init__(self, order):
        super().__init__()
        parts = {"a": spaces.Box(-9, 9, (2,)), "b": spaces.Discrete(3), "c": spaces.Box(-2, 2)}
        inner = spaces.Dict([(key, parts[key]) for key in order])
        self.action_space = self.observation_space = spaces.Tuple([spaces.Discrete(2), inner])

    def reset(self, **options):
        return (1, {"a": [1, 2], "b": 2, "c": [-1]}), super().reset(**options)[1]

    def step(self, action):
        _, _, *rest = super().step(action)
        return action, float(action[1]["a"] @ [1, 10] + 100 * action[1]["c"][0]), *rest


@given(st.permutations("abc"), st.permutations("abc"))
def test_a_dict_reaches_the_policy_in_its_own_order(ours, theirs):
    policy = random_policy(Keyed(ours))
    assert ps.evaluate(policy, Keyed(theirs), 1).mean == ps.evaluate(policy, Keyed(ours), 1).mean


def test_a_box_up_to_the_largest_integer_works():
    counts = spaces.Box(0, np.iinfo(np.int64).max, (1,), np.int64)
    space = from_gymnasium(counts, "action")
    assert to_gymnasium(space).high == counts.high
    assert space.unflatten(space.bounds[1]).item() > 2**62


def test_spaces_of_the_old_gym_are_named():
    old = type("Box", (), {"__module__": "gym.spaces.box"})()
    with pytest.raises(ps.InputError, match=r"old package gym.*gymnasium\.spaces"):
        ps.task(Gauge(old)).open(1)


@pytest.mark.parametrize("listed", [False, True])
def test_same_step_mode_gives_the_true_final_observation_from_a_reused_buffer(listed):
    vector = SyncVectorEnv([Gauge] * 2, autoreset_mode=AutoresetMode.SAME_STEP)
    with ps.task(wrappers.vector.DictInfoToList(vector) if listed else vector).open(2) as envs:
        got = episode(envs)
    with ps.task(Gauge).open(2) as envs:
        np.testing.assert_array_equal(got, episode(envs))


@pytest.mark.slow
def test_modes_of_an_async_vector_environment_that_lose_transitions_are_refused():
    with pytest.raises(ps.InputError, match="shared_memory=True"):
        ps.task(Async([Gauge], shared_memory=False)).open(1)
    vector = Async([Gauge], autoreset_mode=AutoresetMode.SAME_STEP)
    with ps.task(vector).open(1) as envs, pytest.raises(ps.InputError, match="Return a copy"):
        episode(envs, 30)


@pytest.mark.slow
def test_wrappers_inside_an_async_vector_environment_count():
    def make():
        return shifted(normalised())

    policy = trained_on(Async([make]))
    assert policy.origin["env"]["wrappers"] == ["NormalizeObservation", "TransformObservation"]
    np.testing.assert_allclose(check(policy, Async([make])), check(policy, make))


def test_an_exact_id_wins(monkeypatch):
    for name, length in (("tank-v0", 2), ("Tank-v0", 3), ("TANK-v0", 4)):
        spec = gym.envs.registration.EnvSpec(name, Steady, kwargs={"length": length})
        monkeypatch.setitem(gym.registry, name, spec)
    assert [ps.evaluate(random_policy(Steady), n, 1).mean for n in ("tank-v0", "Tank-v0")] == [2, 3]


def test_a_wrong_argument_is_named_without_the_others():
    with pytest.raises(ps.InputError, match="colour") as caught:
        ps.task("MountainCar-v0", kwargs={"colour": "swordfish"}).open(1)
    assert "swordfish" not in "".join(traceback.format_exception(caught.value, limit=0))


@pytest.mark.parametrize("name", ["Ant-v5", "Hopper-v5", "Pendulum-v1"])
def test_an_action_out_of_bounds_is_paid_as_in_gymnasium(name):
    ours, theirs = ps.task(name).make(), gym.make(name)
    losses = []
    for env in (ours, theirs):
        for size in (1, 3):
            env.reset(seed=0)
            losses.append(env.step(size * env.action_space.high)[1])
    assert losses[1] - losses[0] == pytest.approx(losses[3] - losses[2], abs=1e-4)
