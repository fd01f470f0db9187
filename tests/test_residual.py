"""The residual mode: a bounded correction to a user's controller."""

import threading
from dataclasses import replace
from functools import cache
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from loops import PI, Model, Plant, biased, proportional
from probes import SMALL

import polyspan as ps
from polyspan.envs.residual import ResidualVecEnv
from polyspan.training.imitation.start import starting_policy

OPTIONS = SMALL | {"algo": replace(SMALL["algo"], gamma=0.8)}
SAMPLES = Path(__file__).parent / "samples"
SHARED = PI()


def untrained(controller, bound=2.0, **network):
    settings = {"network": {"actor": (16,), **network}}
    return starting_policy(controller, ps.task(Plant), residual=bound, settings=settings)


@cache
def wild(history=0):
    """Its weights are so large that the correction is mostly at its bound."""
    policy, rng = untrained(PI(), history=history), np.random.default_rng(0)
    actor = jax.tree.map(lambda x: rng.normal(size=x.shape).astype(np.float32), policy.actor)
    return replace(policy, actor=actor)


def returns(controller, episodes=4):
    return ps.evaluate(controller, Plant, episodes).returns


@pytest.mark.parametrize("make", [PI, Model, lambda: proportional])
def test_it_starts_as_exactly_the_controller(make):
    assert returns(untrained(make())) == pytest.approx(returns(make()), rel=1e-12)


@given(st.floats(-1e6, 1e6), st.floats(-100, 100), st.booleans())
def test_the_correction_keeps_to_its_bound_and_the_sum_to_the_space(level, own, sample):
    [action] = wild().act([level], controller_action=own, sample=sample, rng=0)
    assert 10 <= action <= 30
    assert abs(action - np.clip(own, 10, 30)) <= 2 + 1e-5


@pytest.mark.parametrize("history", [0, 2])
def test_every_way_of_acting_gives_the_recorded_actions(history):
    policy, own = wild(history), PI()
    logs = ps.record(policy, Plant, episodes=2)
    joined, apart, state = policy.start(), policy.start(), None
    for log in logs:
        observations = log.observations[:-1]
        for each in joined, apart, own:
            each.reset()
        assert [joined.act(x) for x in observations] == pytest.approx(log.actions, abs=1e-4)
        found = [apart.act(x, controller_action=own(x)) for x in observations]
        assert found == pytest.approx(log.actions, abs=1e-4)
        for step, x in enumerate(observations):
            action, state = policy.predict(x, state, episode_start=[step == 0])
            assert action == pytest.approx(log.actions[step], abs=1e-4)
    assert np.abs(returns(policy) - returns(PI())).min() > 0.1


def test_each_environment_in_training_has_its_own_controller():
    policy, seeds = wild(), [3, 4]
    with ResidualVecEnv(ps.task(Plant).open(2), policy.residual) as envs:
        seen = [envs.reset(np.arange(2), seeds)]
        seen += [envs.step(np.ones((1, 2)), np.ones(2, bool)).observations for _ in range(9)]
        restarted = envs.reset(np.array([1]), seeds[1:])
    for index in range(2):
        own = PI()
        wanted = [np.clip(own(np.float32(x[:1, index])), 10, 30)[0] for x in seen]
        assert [x[1, index] for x in seen] == pytest.approx(wanted)
    assert restarted[:, 0].tolist() == seen[0][:, 1].tolist()


def test_a_controller_with_a_reset_gets_it_even_if_its_state_hardly_shows():
    faint = PI(ki=1e-6)
    episode = untrained(faint).start()
    for level in 3.0, 1.0:
        episode.reset()
        episode.act([level])
        assert faint.integral == level


def test_two_episodes_never_share_the_state_of_one_controller():
    first, second = wild().start(), wild().start()
    action = first.act([1.0])
    assert second.act([1.0]) == action
    with pytest.raises(ps.InputError, match="reset for another episode"):
        first.act([1.0])
    first.reset()
    assert first.act([1.0]) == action
    returns(wild(), 1)
    with pytest.raises(ps.InputError, match="reset for another episode"):
        first.act([1.0])


def test_each_episode_has_its_own_state_of_predict():
    class Recurrent:
        def predict(self, observation, state=None, deterministic=True):
            total = (state or 0) + float(observation[0])
            return [20 - total], total

    policy = untrained(Recurrent())
    first, second = policy.start(), policy.start()
    assert [each.act([1.0])[0] for each in (first, second, first, second)] == [19, 19, 18, 18]


def test_state_that_reset_misses_is_pointed_out():
    loop = PI()
    loop.reset = lambda: None
    with pytest.warns(ps.ImitationWarning, match="no `reset` clears"):
        untrained(loop)


def test_the_file_holds_the_bound_and_not_the_controller(tmp_path):
    wild().save(path := tmp_path / "residual.safetensors")
    loaded = ps.load(path)
    assert loaded.residual.bound == 2 and loaded.residual.controller is None
    assert loaded.act([1.0], controller_action=[15]) == wild().act([1.0], controller_action=[15])
    for use in (
        lambda: loaded.start().act([1.0]),
        lambda: ps.evaluate(loaded, Plant),
        lambda: ps.train(Plant, start=loaded),
        lambda: ps.grow(loaded, Plant),
    ):
        with pytest.raises(ps.InputError, match="Give the controller again"):
            use()
    assert (returns(ps.with_controller(path, PI())) == returns(wild())).all()
    with pytest.warns(UserWarning, match="acts otherwise"):
        ps.with_controller(path, PI(ki=0.5))


def test_a_stored_residual_policy_acts_as_it_did_with_numpy_alone(python):
    script = f"""if True:
        import sys
        import polyspan as ps
        policy = ps.load({str(SAMPLES / "policy-3-residual.safetensors")!r})
        print(*policy.act([0.5], controller_action=[21.0]))
        print(*ps.with_controller(policy, lambda x: 23 - 2 * x).act([0.5]))
        assert not {{"jax", "gymnasium", "scipy"}} & set(sys.modules)
    """
    result = python("-c", script)
    assert [*map(float, result.stdout.split())] == pytest.approx([21.91687, 22.65686], abs=1e-4), (
        result
    )


def test_acting_is_refused_where_the_controllers_state_would_be_wrong():
    with pytest.raises(ps.InputError, match="has state"):
        wild().act([1.0])
    with pytest.raises(ps.InputError, match="one observation at a time"):
        wild().start().act([[1.0], [2.0]])
    with pytest.raises(ps.InputError, match="NaN"):
        wild().act([1.0], controller_action=np.nan)
    with pytest.raises(ps.InputError, match="2 observations, but 1 actions"):
        wild().act([[1.0], [2.0]], controller_action=[20.0])
    with pytest.raises(ps.InputError, match="only a residual policy"):
        wild().correction.act(([1.0], [20.0]), controller_action=[20.0])


@pytest.mark.parametrize("bound", [0, -1, np.inf, np.nan, True, "1", [1, 2], [], [[1], [1, 2]]])
def test_a_bad_bound_is_refused_before_the_controller_runs(bound):
    with pytest.raises(ps.InputError, match="largest correction"):
        ps.train(Plant, start=lambda observation: 1 / 0, residual=bound)


def test_other_mistakes_are_refused():
    with pytest.raises(ps.InputError, match="floating-point actions"):
        ps.train("CartPole-v1", start=lambda observation: 0, residual=1)
    with pytest.raises(ps.InputError, match="give that as start"):
        ps.train(Plant, residual=1)
    with pytest.raises(ps.InputError, match="give it as start"):
        ps.train(Plant, controller=PI())
    with pytest.raises(ps.InputError, match="its own bound"):
        ps.train(Plant, start=wild(), residual=1)


class Global:
    def reset(self):
        SHARED.reset()

    def __call__(self, observation):
        return SHARED(observation)


def test_a_controller_whose_state_cannot_be_copied_is_refused_with_the_remedy():
    locked = PI()
    locked.lock = threading.Lock()
    for controller, cause in (Global(), "disturb one another"), (locked, "cannot be copied"):
        with pytest.raises(ps.InputError, match=f"{cause}.*num_envs=1"):
            ps.train(Plant, start=controller, residual=1)


@pytest.mark.filterwarnings("ignore:The correction is at its bound")
def test_training_learns_the_correction_that_the_bound_allows(seed):
    policy = ps.train(Plant, start=Model(), residual=1, steps=6000, seed=seed, **OPTIONS)
    assert policy.act([1.5]) == pytest.approx(biased(1.5) - 1, abs=0.1)
    assert returns(policy, 30).mean() > 0.8 * returns(biased, 30).mean()


def test_a_correction_that_stays_at_its_bound_is_reported():
    start = untrained(Model(), bound=1)
    start.actor.layers[-1].bias[:] = -3
    with pytest.warns(ps.TrainingWarning, match="Raise `residual`"):
        ps.train(Plant, start=start, steps=2000, **OPTIONS)


@pytest.mark.slow
def test_growing_keeps_the_controller_as_the_first_anchor():
    grown = ps.grow(biased, Plant, residual=[3], steps=10_000, **OPTIONS)
    assert returns(grown.at([1, 0])) == pytest.approx(returns(biased))
    assert returns(grown, 30).mean() > 0.7 * returns(biased, 30).mean()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["single", "span", "lop"])
def test_a_policy_can_be_the_controller_with_any_method(method):
    base = ps.train(Plant, method="single", steps=500, **OPTIONS)
    policy = ps.train(Plant, start=base, residual=0.5, method=method, steps=2000, **OPTIONS)
    assert 0 < abs(policy.act([1.0]) - base.act([1.0])) <= 0.5 + 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("make", [PI, Model])
def test_a_run_resumes_with_its_controller(make, tmp_path):
    def interrupt(row):
        if row["steps"] > 1000:
            raise KeyboardInterrupt

    options = OPTIONS | dict(steps=4000, out=tmp_path / "run", resume=True)
    with pytest.raises(KeyboardInterrupt):
        ps.train(Plant, start=make(), residual=1, callback=interrupt, **options)
    with pytest.raises(ps.InputError, match="Give the controller again"):
        ps.train(Plant, **options)
    with pytest.raises(ps.InputError, match=r"residual was \[1.0\] and is now \[2.0\]"):
        ps.train(Plant, start=make(), residual=2, **options)
    resumed = ps.train(Plant, start=make(), residual=1, **options)
    assert resumed.history.steps == 4000
    assert (returns(ps.train(Plant, controller=make(), **options)) == returns(resumed)).all()
    if make is Model:  # with no state in the controller, the episodes under way are restored too
        whole = ps.train(
            Plant, start=make(), residual=1, **options | {"out": None, "resume": False}
        )
        assert (returns(whole) == returns(resumed)).all()
