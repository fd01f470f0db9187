"""A task that the user writes as equations."""

import gymnasium as gym
import pytest
from probes import SMALL, random_policy

import polyspan as ps
from polyspan.cli import options
from polyspan.envs.classic.equations import EquationsVecEnv

pytestmark = pytest.mark.filterwarnings("ignore::polyspan.adaptation.search.SearchWarning")
SINGLE = SMALL | {"method": "single", "steps": 256}


class Wage(ps.Equations):
    """Each of its four steps pays the same, whatever the policy does."""

    factors = {"pay": "the wage"}
    variants = {"double": ps.Variant({"pay": 2})}
    observation_space = ps.Space.box([-9, -9], [9, 9])
    action_space = ps.Space.box([-1], [1])
    limit, start_spread, wage = 4, (1, 1), 1.0

    def step(self, xp, state, action, factors):
        ones = xp.ones_like(action[0])
        return state + 0.1 * action, self.wage * factors["pay"] * ones, ones < 0


def test_training_is_compiled_and_factors_multiply_the_variant(monkeypatch):
    task = ps.task(Wage(), variant="double", pay=1.5)
    with monkeypatch.context() as patch:
        patch.setattr(EquationsVecEnv, "advance", None)  # so NumPy cannot step it
        policy = ps.train(task, **SINGLE)
    assert set(policy.history.returns) == {12}
    assert ps.evaluate(policy, task).mean == 12
    assert [trial.value for trial in ps.adapt(policy, Wage, 2).trials] == [4, 4]
    assert policy.origin["env"]["name"] == "Wage (double, pay ×1.5)"
    with pytest.raises(ps.InputError, match="needs your own code"):
        ps.Task.from_json(policy.origin["env"])


def test_a_changed_object_reaches_the_next_run_and_no_earlier_task():
    equations = Wage()
    earlier = ps.task(equations)
    assert set(ps.train(equations, **SINGLE).history.returns) == {4}
    equations.wage = 5
    policy = ps.train(equations, **SINGLE)
    assert set(policy.history.returns) == {20}
    assert ps.evaluate(policy, earlier).mean == 4


def test_the_command_and_gymnasium_take_them():
    task = options.Changes(scale=(("pay=3",),)).applied("test_equations:Wage")
    env = task.make()
    env.reset(seed=0)
    assert env.step([0])[1] == 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"action_space": gym.spaces.Discrete(2)}, "action_space must be a polyspan.Space"),
        ({"observation_space": ps.Space.discrete(2)}, "must be a box"),
        ({"observation_space": ps.Space.box([0], [1])}, r"observation must be .* \(1, 37\)"),
        ({"parameters": {"wage": 1}}, "the name parameters is polyspan's own"),
        ({"limit": 0}, "limit must be at least 1"),
        ({"__hash__": None}, "must be frozen"),
        ({"variants": {"heavy": ps.Variant({"mass": 2})}}, "'mass', which is no factor"),
        ({"variants": {"any": ps.Variant({"pay": ps.Range(1, 2)})}}, "a variant is one system"),
        ({"variants": {"double": {"pay": 2}}}, "must be a polyspan.Variant"),
        ({"step": lambda _, xp, s, a, f: (s.T, a[0], a[0] > 0)}, "next state must be"),
        ({"step": lambda _, xp, s, a, f: (s, a, a[0] > 0)}, "reward must be"),
        ({"step": lambda _, xp, s, a, f: (s, a[0], False)}, "flag must be .* not a bool"),
        ({"step": lambda _, xp, s, a, f: (s, a[0], a[0])}, "flag must be boolean"),
    ],
)
def test_a_mistake_is_refused_by_name(changes, message):
    with pytest.raises(ps.InputError, match=f"Wrong: .*{message}"):
        ps.task(type("Wrong", (Wage,), changes))


def test_what_they_cannot_do_is_refused(tmp_path):
    with pytest.raises(ps.InputError, match="needs observation_space, action_space, limit"):
        ps.task(type("Bare", (ps.Equations,), {"step": Wage.step}))
    with pytest.raises(ps.InputError, match="takes no kwargs"):
        ps.task(Wage, kwargs={"wage": 2})
    with pytest.raises(ps.InputError, match="unknown Wage factor 'mass'; valid: pay"):
        ps.task(Wage, mass=2)
    with pytest.raises(ps.InputError, match="nothing can draw Wage"):
        ps.watch(random_policy(Wage, ps.Simplex(1)), Wage, tmp_path / "wage.gif")
