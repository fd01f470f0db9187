"""The training loop, on both collectors."""

import csv
import itertools
import json
from dataclasses import dataclass, replace
from functools import partial

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from probes import SMALL, Cue, Kept, Steady, normaliser_of, spy_on_iterations, weights

import polyspan as ps
from polyspan.pictures import moving_average
from polyspan.seeds import reset_seeds
from polyspan.training.compiling import compiled
from polyspan.training.learn import learner
from polyspan.training.learn.advantages import advantages
from polyspan.training.learn.samples import estimate

SINGLE = SMALL | {"method": "single"}


def hosted(name):
    return partial(gym.make, name)


@pytest.mark.parametrize(("terminal", "value"), [(False, 5), (True, 1)])
def test_only_a_terminal_state_has_no_value(terminal, value, seed):
    algo = replace(SMALL["algo"], gamma=0.8)
    policy = ps.train(
        lambda: Steady(1 if terminal else 3, terminal),
        steps=8000,
        seed=seed,
        **SINGLE | {"algo": algo},
    )
    assert policy.history.metrics["value"][-1] == pytest.approx(value, rel=0.01)


def test_compiled_tasks_bootstrap_from_the_true_last_observation(updates):
    ps.train("Pendulum-v1", steps=1024, normalise_observations=False, **SINGLE)
    rollout = jax.tree.map(lambda *parts: np.concatenate(parts), *(seen[1] for seen in updates))
    ends, moved = (
        rollout.truncated[:-1],
        np.abs(rollout.next_inputs - rollout.inputs)[:, :2].max(axis=1),
    )
    assert ends.sum(axis=0).min() >= 1 and not rollout.terminated.any()
    assert moved.max() <= 8 * 0.05  # no step jumps to a new start
    np.testing.assert_array_equal(
        (rollout.next_inputs[:-1] != rollout.inputs[1:]).any(axis=1), ends
    )


@pytest.mark.parametrize("method", ["ensemble", "lop"])
@pytest.mark.parametrize(
    "env",
    [
        pytest.param("Pendulum-v1", marks=pytest.mark.slow),
        hosted("Pendulum-v1"),
        pytest.param(hosted("CartPole-v1"), marks=pytest.mark.slow),
    ],
)
def test_the_first_ratio_of_every_update_is_one(env, method, updates):
    ps.train(env, method=method, steps=1200, **SMALL)  # which ends in a part of a rollout
    assert not updates[-1][1].valid.all()
    for model, rollout, actor, *_ in updates[-3:]:
        samples = estimate(model, None, None, rollout)[0].minibatch()
        outputs, _ = model.acting(jnp, actor, samples.points)(samples.points, samples.inputs)
        now = model.distribution.log_probability(jnp, outputs, samples.actions)
        assert np.abs((now - samples.log_probabilities) * samples.valid).max() < 1e-4
    assert len(np.unique(samples.points, axis=1).T) > 1


def test_the_targets_bootstrap_from_each_true_successor(updates):
    ps.train(hosted("Pendulum-v1"), method="ensemble", steps=1200, **SMALL)
    cut = next(each for each in updates[3:] if each.rollout.truncated[:-1].any())
    for model, rollout, _, before, _ in (cut, updates[-1]):
        critic, points = before.critic, rollout.points
        values, next_values = (
            np.array([critic.values(model, *step) for step in zip(x, points, strict=True)])
            for x in (rollout.inputs, rollout.next_inputs)
        )
        algo = model.algo
        expected = values + advantages(rollout, values, next_values, algo.gamma, algo.gae_lambda)
        dataset, _ = compiled(estimate)(model, None, critic, rollout)
        found = dataset.minibatch().targets.reshape(4, -1).T  # each environment is a group
        np.testing.assert_allclose(found[rollout.valid], expected[rollout.valid], rtol=1e-4)


@pytest.mark.parametrize("env", ["CartPole-v1", hosted("CartPole-v1")])
def test_a_point_is_held_for_exactly_one_episode(env, updates):
    ps.train(env, method="lop", steps=640, **SMALL)
    rollout = jax.tree.map(lambda *parts: np.concatenate(parts), *(seen[1] for seen in updates[:4]))
    changed = (rollout.points[1:] != rollout.points[:-1]).any(axis=1)
    assert changed.sum() > 8
    np.testing.assert_array_equal(changed, (rollout.terminated | rollout.truncated)[:-1])


def test_the_loss_keeps_the_raw_sample_and_the_normaliser_belongs_to_the_weights(updates):
    policy = ps.train(partial(Cue, continuous=True), steps=512, **SINGLE)  # Cue checks its actions
    last = updates[-1][1]
    assert np.abs(last.actions).max() > 1
    expected = policy.normaliser(np, np.array([[0.0], [1.0]]))
    assert (last.next_inputs[0] == expected).all()


@pytest.mark.parametrize("env", ["CartPole-v1", hosted("CartPole-v1")])
def test_a_run_repeats_from_its_seed_and_episodes_start_differently(env, updates):
    first, again, other = (ps.train(env, steps=512, seed=seed, **SINGLE) for seed in (1, 1, 2))
    np.testing.assert_array_equal(weights(first), weights(again))
    np.testing.assert_array_equal(first.history.returns, again.history.returns)
    assert not np.array_equal(weights(first), weights(other))
    starts = []
    for _, rollout, *_ in (updates[0], updates[-4]):
        steps, envs = np.nonzero(rollout.terminated[:-1])
        starts += [*rollout.inputs[0].T, *rollout.inputs[steps + 1, :, envs]]
    assert len(np.unique(starts, axis=0)) == len(starts) > 10


@pytest.mark.slow
def test_one_program_learns_what_two_threads_do(monkeypatch):
    runs = []
    for few in (0, 10**6):
        monkeypatch.setattr(learner, "FEW_SAMPLES", few)
        runs.append(ps.train(hosted("CartPole-v1"), steps=512, **SINGLE))
    np.testing.assert_allclose(*map(weights, runs), atol=1e-5)
    apart, together = (run.history.metrics for run in runs)
    assert set(apart) == set(together)
    np.testing.assert_allclose(apart["value_loss"], together["value_loss"], rtol=1e-3)


@pytest.mark.parametrize("env", ["Pendulum-v1", hosted("Pendulum-v1")])
def test_the_normaliser_has_the_moments_of_the_inputs_before_the_last_rollout(env, updates):
    policy = ps.train(env, steps=128 + 70, **SINGLE)
    raw = updates[0][1].inputs  # which the first normaliser leaves as they are
    np.testing.assert_allclose(policy.normaliser.mean[:, 0], raw.mean(axis=(0, 2)), atol=1e-5)
    np.testing.assert_allclose(policy.normaliser.scale[:, 0], 1 / raw.std(axis=(0, 2)), rtol=1e-4)


def test_the_last_row_before_a_failure_is_logged(tmp_path, monkeypatch):
    done = []
    spy_on_iterations(monkeypatch, lambda _: done.append(1 / (3 - len(done))))
    with pytest.raises(ZeroDivisionError):
        ps.train("CartPole-v1", steps=1000, out=tmp_path, **SINGLE)
    rows = csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines())
    assert [row["steps"] for row in rows] == ["128", "256", "384"]


def test_no_two_seeds_or_purposes_share_a_start():
    purposes = ("training", "home", "adaptation", "evaluation")
    seeds = [s for pair in itertools.product(range(3), purposes) for s in reset_seeds(*pair, 100)]
    assert len(set(seeds)) == 1200


@pytest.mark.parametrize(("method", "steps"), [("single", 1001), ("span", 3000)])
def test_reported_steps_are_the_steps_taken_and_within_the_budget(method, steps):
    made = Kept(Steady)
    policy = ps.train(made, method=method, steps=steps, **SMALL)
    assert policy.history.steps == sum(env.steps for env in made) == steps
    assert set(policy.history.returns) == {5} and all(env.closed for env in made)


def test_compiled_steps_are_the_steps_taken(updates):
    assert ps.train("CartPole-v1", steps=1001, **SINGLE).history.steps == 1001
    assert sum(rollout.valid.sum() for _, rollout, *_ in updates) == 1001


@pytest.mark.parametrize("algo", ["reinforce", "ppo"])
def test_a_real_machine_runs_only_the_episodes_asked_for(algo):
    machine = Steady()
    policy = ps.train(machine, algo=algo, method="single", episodes=7, progress=False)
    assert (len(machine.seeds), machine.steps, policy.history.steps) == (7, 35, 35)
    assert not machine.closed


@pytest.mark.parametrize("pay", [1e-8, 1e8])
def test_the_scale_of_the_rewards_does_not_matter(pay, seed):
    plain, scaled = (
        ps.train(partial(Cue, pay=p), steps=2000, seed=seed, **SINGLE) for p in (1, pay)
    )
    assert ps.evaluate(scaled, Cue).mean == 1
    np.testing.assert_allclose(weights(scaled), weights(plain), atol=0.02)


def test_constant_and_large_offset_features_are_harmless(seed):
    def shifted():
        space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
        return gym.wrappers.TransformObservation(
            Cue(), lambda o: np.array([1e9 + 1e-3 * float(o[0]), 42]), space
        )

    assert ps.evaluate(ps.train(shifted, steps=3000, seed=seed, **SINGLE), shifted).mean == 1


def test_one_sample_minibatches_and_equal_advantages_give_a_finite_update():
    algo = ps.PPO(num_envs=1, rollout_steps=1, epochs=1, minibatches=1)
    policy = ps.train(partial(Steady, 1, True), steps=20, **SINGLE | {"algo": algo})
    assert np.isfinite(weights(policy)).all()
    assert all(np.isfinite(column).all() for column in policy.history.metrics.values())


@pytest.mark.slow
def test_overflowing_physics_is_reported():
    with pytest.raises(ps.SimulationError, match=r"Acrobot-v1 \(torque.*NaN"):
        ps.train(
            ps.task("Acrobot-v1", torque=1e6, inertia=1e-6, link_mass=1e-6), steps=512, **SINGLE
        )


def test_changing_the_seed_the_budget_or_the_physics_compiles_nothing(caplog):
    ps.train("CartPole-v1", steps=512, **SINGLE)
    with jax.log_compiles():
        ps.train(ps.task("CartPole-v1", force=2), steps=900, seed=5, **SINGLE)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1)
        assert "Compiling" in caplog.text


def test_the_run_folder_is_complete_repeatable_and_never_overwritten(tmp_path, capsys):
    out = tmp_path / "run"
    policy = ps.train("CartPole-v1", steps=1024, seed=3, out=out, **SINGLE | {"progress": True})
    shown = capsys.readouterr().err
    assert "ppo" in shown and "single" in shown and "advantage scaling" in shown
    rows = list(csv.DictReader((out / "metrics.csv").read_text().splitlines()))
    assert [int(row["steps"]) for row in rows] == list(range(128, 1025, 128))
    assert {"weight_distance", "behaviour_distance", "return"} < set(rows[0])
    episodes = np.loadtxt(out / "episodes.csv", delimiter=",", skiprows=1)
    np.testing.assert_array_equal(episodes[:, 1], policy.history.returns)
    assert b"explained_variance" in next(out.glob("events.out.tfevents.*")).read_bytes()
    assert (out / "returns.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads((out / "run.json").read_text())["format"] == 1

    again = ps.train("CartPole-v1", config=out / "settings.toml", progress=False)
    np.testing.assert_array_equal(weights(again), weights(ps.load(out)))
    before = {path: path.read_bytes() for path in out.iterdir()}
    with pytest.raises(ps.InputError, match="never overwritten"):
        ps.train("CartPole-v1", out=out)
    assert before == {path: path.read_bytes() for path in out.iterdir()}


def test_of_two_runs_that_both_found_the_folder_empty_one_is_refused(tmp_path):
    def overtaken():
        if not (tmp_path / "run.json").exists():
            ps.train("CartPole-v1", steps=128, out=tmp_path, **SINGLE)
        return Cue()

    with pytest.raises(ps.InputError, match="holds a run"):
        ps.train(overtaken, steps=128, out=tmp_path, **SINGLE)
    assert ps.load(tmp_path).origin["env"]["id"] == "CartPole-v1"


def test_nothing_is_written_without_out_or_after_a_refusal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ps.train("CartPole-v1", steps=128, **SINGLE)
    with pytest.raises(ps.InputError, match="lc needs continuous actions"):
        ps.train("CartPole-v1", method="lc", out="run")
    assert not list(tmp_path.iterdir())


def test_the_textbook_recipe_has_no_extras_and_updates_once_an_episode(updates, capsys):
    policy = ps.train("CartPole-v1", preset="textbook", episodes=12)
    assert "extras     none" in capsys.readouterr().err
    assert [layer.weight.shape for layer in policy.actor.layers] == [(1, 128, 4), (1, 2, 128)]
    assert [rollout.valid.sum() for _, rollout, *_ in updates] == list(policy.history.lengths)
    assert len(updates) == 12 and set(policy.history.metrics["learning_rate"]) == {1e-3}
    assert list(moving_average(np.arange(11), 9)) == [4, 5, 6]


def test_a_vector_environment_keeps_to_the_budget():
    vector = gym.vector.SyncVectorEnv([partial(Steady, 20)] * 4)
    steps = ps.train(vector, steps=8000, **SMALL).history.steps
    assert 0.97 * 8000 <= steps == sum(env.steps for env in vector.envs) < 8000 + 4


def test_a_plug_in_with_any_settings_can_be_stored(tmp_path):
    @dataclass(frozen=True)
    class Mine(ps.Single):
        unset: float | None = None
        rule: object = len

    ps.train(Cue, steps=128, out=tmp_path, **SMALL | {"method": Mine()})
    assert ps.load(tmp_path).origin["settings"]["method"]["rule"] == repr(len)


def test_a_last_rollout_of_one_step_still_leaves_all_the_probes():
    policy = ps.train("CartPole-v1", method="single", steps=257, **SMALL)
    assert np.unique(policy.probes, axis=1).shape == (4, 128)


@given(st.integers(0, 2**32), st.sampled_from([0, 1e9]))
def test_moments_taken_in_parts_are_those_of_the_whole(seed, offset):
    rng = np.random.default_rng(seed)
    data = np.vstack([offset + rng.normal(size=40), np.full(40, offset + 0.1)])
    normaliser = normaliser_of(*np.split(data, np.sort(rng.integers(41, size=3)), axis=1))
    np.testing.assert_allclose(normaliser.mean[:, 0], data.mean(axis=1), rtol=1e-12, atol=1e-9)
    np.testing.assert_allclose(normaliser.scale[:, 0], [1 / (data[0] - offset).std(), 0], rtol=1e-6)
    assert normaliser_of(np.array([[1e-13, 3e-13]])).scale == pytest.approx(1e13)


class WholeEpisodes(gym.Wrapper):
    """A rig that cannot be reset in mid-episode."""

    running = False

    def reset(self, **arguments):
        assert not self.running, "reset before the episode ended"
        return super().reset(**arguments)

    def step(self, action):
        result = super().step(action)
        self.running = not (result[2] or result[3])
        return result


@pytest.mark.parametrize("method", ["span", "lop"])
@pytest.mark.parametrize("is_object", [False, True])
@pytest.mark.slow
def test_no_episode_of_a_users_environment_is_cut_short(method, is_object):
    def rig():
        return WholeEpisodes(gym.wrappers.TimeLimit(Steady(7), 7))

    policy = ps.train(rig() if is_object else rig, method=method, steps=3001, workers=0, **SMALL)
    assert set(policy.history.lengths) == {7} and 2980 < policy.history.steps <= 3001


def test_a_users_environments_start_late_so_that_they_do_not_move_in_step(updates):
    ps.train(lambda: gym.wrappers.TimeLimit(Steady(40), 40), steps=4000, workers=0, **SINGLE)
    assert updates[3].rollout.truncated.sum(axis=1).max() == 1


@pytest.mark.parametrize("glitch", [np.nan, TimeoutError])
def test_any_failure_brings_the_policy_so_far(glitch):
    class Glitch(Steady):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            if self.steps == 900 and glitch is TimeoutError:
                raise TimeoutError
            return observation, glitch if self.steps == 900 else reward, *rest

    with pytest.raises((TimeoutError, ps.SimulationError)) as caught:
        ps.train(Glitch(), steps=1000, **SMALL)
    assert caught.value.policy.history.steps == 896 and caught.value.policy.act([0, 0]) in (0, 1)


FAULTY = ps.task(
    "Pendulum-v1",
    faults=[ps.DelayedActuators(2), ps.WeakActuators(0.5), ps.BiasedSensors(1.0, (2,))],
)


def test_compiled_faults_act_as_they_do_on_the_host(updates):
    """Replaying the actions in Gymnasium's pendulum, late and weakened, gives the observations."""
    ps.train(FAULTY, episodes=1, normalise_observations=False, **SINGLE)
    seen, actions = (x[:, :, 0] for x in (updates[0].rollout.inputs, updates[0].rollout.actions))
    env = gym.make("Pendulum-v1").unwrapped
    env.state = np.array([np.arctan2(seen[0, 1], seen[0, 0]), seen[0, 2] - 1])
    torques = [0, 0, *(0.5 * 2 * actions[:, 0].clip(-1, 1))]
    replayed = np.array([env.step([torque])[0] for torque in torques[:15]])
    replayed[:, 2] = np.minimum(replayed[:, 2] + 1, 8)
    np.testing.assert_allclose(seen[1:16], replayed, atol=1e-3)


class Gain(ps.Equations):
    """Shows its factor for an episode of four steps."""

    factors = {"gain": "1"}
    observation_space, action_space = ps.Space.box([0], [9]), ps.Space.box([-1], [1])
    limit, start_spread = 4, (0.0,)

    def step(self, xp, state, action, factors):
        return 0 * state + factors["gain"], state[0], state[0] > 9


def test_each_compiled_episode_has_a_new_system_from_the_ranges(updates):
    ps.train(ps.task(Gain(), gain=(1, 4)), steps=1280, normalise_observations=False, **SINGLE)
    rollout = jax.tree.map(lambda *x: np.concatenate(x), *(each.rollout for each in updates))
    gains = rollout.next_inputs[:, 0]
    np.testing.assert_array_equal(gains[1:] != gains[:-1], rollout.truncated[:-1])
    assert 1 <= gains.min() < 1.1 and 3.8 < gains.max() <= 4
    assert np.median(gains) == pytest.approx(2, rel=0.1)  # log-uniform


class Recall(gym.Env):
    """The cue is shown at the first step, and must be repeated at the third."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.age = int(self.np_random.integers(2)), 0
        return np.float32([2 * self.cue - 1]), {}

    def step(self, action):
        self.age += 1
        return (
            np.float32([0]),
            float(self.age == 3 and action == self.cue),
            self.age == 3,
            False,
            {},
        )


def test_a_history_lets_a_policy_recall_what_it_saw(seed):
    network = replace(SMALL["network"], history=2)
    policy = ps.train(Recall, steps=4000, seed=seed, **SMALL | {"network": network})
    assert ps.evaluate(policy, Recall, 50).mean == 1


def test_training_and_acting_see_the_same_history(updates):
    given = SINGLE | {"network": replace(SMALL["network"], history=2)}
    policy = ps.train("Pendulum-v1", episodes=1, normalise_observations=False, **given)
    rollout, carry = updates[0].rollout, policy.step.start(4)
    for t in range(5):
        np.testing.assert_array_equal(rollout.inputs[t, 3:], carry)
        carry = policy.step.remember(np, carry, rollout.inputs[t, :3], rollout.actions[t])
        np.testing.assert_array_equal(rollout.next_inputs[t, 3:], carry)


@pytest.mark.slow
def test_a_history_makes_up_for_three_steps_of_delay():
    late = ps.task("Pendulum-v1", faults=[ps.DelayedActuators(3)])
    policy = ps.train(late, network={"history": 3}, method="single", progress=False)
    assert ps.evaluate(policy, late, 200).mean > -260
