"""A user's controller runs wherever a policy does."""

import threading
import warnings
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper, save
from policies import built, parts
from probes import random_policy

import polyspan as ps
from polyspan.envs.excitation import random_options
from polyspan.policy.fidelity import Fidelity
from polyspan.policy.loading import as_agent


def damper(observation):
    return [-0.5 * float(observation[2])]


class Integrator:
    def __init__(self):
        self.lock, self.total, self.resets = threading.Lock(), 0.0, 0  # a lock cannot be copied

    def reset(self):
        self.total, self.resets = 0.0, self.resets + 1

    def __call__(self, observation):
        self.total += 0.05 * float(observation[1])
        return [self.total]


class Gain:
    def __init__(self, gain):
        self.gain = gain


class Recurrent:
    """The same integrator, in the manner of sb3-contrib's RecurrentPPO."""

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        assert deterministic
        assert episode_start.tolist() == [state is None]
        total = (state or 0) + 0.05 * float(observation[1])
        return np.array([total]), total


def returns(controller, env="Pendulum-v1", episodes=2):
    return ps.evaluate(controller, env, episodes).returns.tolist()


def test_a_function_scores_as_in_a_plain_loop():
    [log] = ps.record(damper, gym.make("Pendulum-v1"))
    assert np.array_equal(log.actions[:, 0], np.clip(-0.5 * log.observations[:-1, 2], -2, 2))


def test_state_is_neither_shared_nor_kept_between_episodes():
    pid = Integrator()
    for log in ps.record(pid, "Pendulum-v1", 3):
        expected = np.clip(0.05 * log.observations[:-1, 1].cumsum(), -2, 2)
        np.testing.assert_allclose(log.actions[:, 0], expected, atol=1e-5)
    assert pid.resets == 3
    twins = Recurrent(), Recurrent().predict, pid.__call__, "test_controllers:Integrator"
    assert all(returns(twin) == returns(pid) for twin in twins)


class Filtering:
    """Its `predict` is that of a Kalman filter, and its `sample` is a sampling time."""

    def predict(self, estimate):
        return 0.9 * estimate[:1]

    def __call__(self, observation, sample=0.5):
        return -sample * float(observation[2])


def spoiling(observation):
    action = damper(observation)
    observation[:] = np.nan
    return action


@pytest.mark.parametrize(
    "sloppy",
    [
        lambda seen: damper(seen)[0],
        lambda seen: np.array([damper(seen)], np.float32),
        lambda seen: (np.clip(damper(seen), -2, 2), None),
        spoiling,
        Filtering,
        lambda: damper,
    ],
)
def test_a_sloppy_controller_equals_its_tidy_twin(sloppy):
    assert returns(sloppy, episodes=1) == returns(damper, episodes=1)


@pytest.mark.parametrize(
    ("controller", "env", "message"),
    [
        (
            lambda seen: [0, 0],
            "Pendulum-v1",
            r"lambda gave a bad action: expected the shape \(1,\)",
        ),
        (lambda seen: None, "Pendulum-v1", "expected numbers"),
        (lambda seen: 2, "CartPole-v1", "2 is not in Discrete"),
        (lambda seen: 0.4, "CartPole-v1", "0.4 is not in Discrete"),
        (lambda seen, goal: 0, "CartPole-v1", r"takes \(seen, goal\); wrap it in a function"),
        (Gain, "CartPole-v1", "Gain needs arguments.*a function with no parameters"),
        (3, "CartPole-v1", "not int"),
        ("loops.py:PI", "CartPole-v1", "not its file, as in loops:PI"),
        ("loops.py", "CartPole-v1", "as in loops:NAME"),
        (SimpleNamespace(update=damper), "CartPole-v1", "as in controller.update"),
        (SimpleNamespace(predict=damper, reset=damper), "CartPole-v1", "`reset` is called with no"),
        (gym.make("CartPole-v1"), "CartPole-v1", "the controller comes first"),
        ("no_such_module:pid", "CartPole-v1", "cannot import"),
    ],
)
def test_a_wrong_controller_is_refused_with_the_cause(controller, env, message):
    with pytest.raises(ps.InputError, match=message):
        ps.evaluate(controller, env)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("loop.PI", "in loop.py, write loop:PI$"),
        ("loop", "in loop.py, write loop:NAME$"),
        ("loop.safetensors", "no policy file at loop.safetensors$"),
        ("ppo", "ppo.zip is a zip archive.*module:function"),
        ("copy", r"did you mean copy.safetensors\?"),
    ],
)
def test_a_name_that_is_nearly_right_gets_a_hint(name, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file in ("loop.py", "ppo.zip", "copy.safetensors"):
        (tmp_path / file).write_bytes(b"PK\x03\x04")
    with pytest.raises(ps.InputError, match=message):
        as_agent(name)


@pytest.mark.parametrize(
    ("action_error", "copy_return", "ending"),
    [
        (0.01, -10.4, "differ by 1.00%."),
        (0.2, -10.0, "differ by 20.00%. That is over the limit of 10%."),
        (0.01, -12.0, "lower by more than the limit of 5%."),
        (0.01, -9.4, "higher by more than the limit of 5%, which may be chance."),
        (0.01, np.nan, "the returns cannot be compared."),
    ],
)
def test_a_copy_that_is_not_faithful_says_why(action_error, copy_return, ending):
    fidelity = Fidelity(action_error, -10.0, copy_return, 0.5, 20, False, 1000)
    assert str(fidelity).endswith(ending)
    assert fidelity.faithful == (copy_return == -10.4)


def test_a_nan_never_reaches_the_system():
    class Checked(gym.Wrapper):
        def step(self, action):
            assert np.isfinite(action).all()
            return super().step(action)

    actions = iter([0, 0, np.nan])
    with pytest.raises(ps.SimulationError, match=r"controller answered with a NaN .* at step 2"):
        ps.evaluate(lambda seen: next(actions), Checked(gym.make("Pendulum-v1")), 1)


def test_an_exception_names_the_controller_and_keeps_the_recording():
    actions = iter([1, 1, 0])
    with pytest.raises(ZeroDivisionError, match="controller lambda, at step 2") as caught:
        ps.record(lambda seen: 1 / next(actions), "Pendulum-v1")
    assert len(caught.value.recordings[0]) == 2


def test_state_with_no_reset_is_pointed_out():
    total, calls = 0.0, 0

    def integrating(observation):
        nonlocal total
        total += float(observation[1])
        return total

    def counting(observation):
        nonlocal calls
        calls += 1
        return 0

    with pytest.warns(UserWarning, match="no `reset`, and its 'total' has changed"):
        returns(integrating)
    pid = Integrator()
    with pytest.warns(UserWarning, match=r"its 'pid\.total' has changed"):
        returns(lambda observation: pid(observation))
    with warnings.catch_warnings(action="error"):
        returns(counting)
    assert calls == 400


def test_a_model_for_other_action_bounds_is_refused():
    model = Recurrent()
    model.action_space = gym.spaces.Box(-1, 1, (1,))
    with pytest.raises(ps.InputError, match=r"Recurrent is Box.-1 to 1.* Box.-2 to 2"):
        returns(model)


def test_labelling_an_episode_gives_its_actions():
    [log], envs = ps.record(Integrator(), "Pendulum-v1"), ps.task("Pendulum-v1").open(1)
    spaces = envs.observation_space, envs.action_space
    labels = as_agent(Integrator()).actions_for(*spaces, log.observations[:-1])
    assert np.array_equal(labels, log.actions)


def test_random_options_are_uniform_over_those_that_are_allowed():
    space, draws = ps.Space.leaf("MultiDiscrete", [1, 0], [4, 1], int), np.arange(60) / 60
    masks = np.array([[0, 1, 0, 1, 1, 0]] * 60, bool).T
    assert random_options(space, np.array([draws] * 2), masks).tolist() == [
        [2] * 30 + [4] * 30,
        [0] * 60,
    ]


@pytest.mark.parametrize("options", [{}, {"subspace": True, "batch": 3, "float32": True}])
def test_an_exported_model_acts_like_its_policy(tmp_path, options):
    envs = ps.task("Pendulum-v1").open(1)
    policy = built(envs.observation_space, envs.action_space, history=2).at([0.2, 0.8])
    ps.export(policy, tmp_path / "model.onnx", **options)
    ours, theirs = (
        ps.record(each, "Pendulum-v1", 2, max_steps=8) for each in (policy, tmp_path / "model.onnx")
    )
    np.testing.assert_allclose(theirs[1].actions, ours[1].actions, atol=1e-4)
    with pytest.raises(ps.InputError, match=r"action is Box.*environment it is Discrete"):
        returns(tmp_path / "model.onnx", "CartPole-v1")


def test_an_exported_model_gets_its_mask_its_memory_and_the_parts_of_a_dict(tmp_path):
    seen = parts("Dict", b=ps.Space.box([-1, -1], 1), a=ps.Space.discrete(3))
    taken = parts("Dict", y=ps.Space.discrete(3), x=ps.Space.box([-1], 1))
    policy, rng = built(seen, taken, memory=4, masked=True), np.random.default_rng(0)
    ps.export(policy, tmp_path / "model.onnx")
    rows = np.column_stack([rng.uniform(-1, 1, (9, 2)), rng.integers(3, size=9)])
    masks = np.eye(3, dtype=bool)[rng.integers(3, size=9)]
    ours, theirs = (
        as_agent(each).actions_for(seen, taken, rows, masks)
        for each in (policy.start(), tmp_path / "model.onnx")
    )
    np.testing.assert_allclose(theirs, ours, atol=1e-5)
    assert np.array_equal(theirs[:, 0], masks.argmax(axis=1))


def plain_model(path, weights, recurrent=False):
    """y = x · weights, to which a recurrent one adds its last y."""

    def port(name, width):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", width])

    inputs, outputs = [port("x", len(weights))], [port("y", len(weights[0]))]
    nodes = [helper.make_node("Gemm", ["x", "w", "h"][: 2 + recurrent], ["y"])]
    if recurrent:
        inputs, outputs = [*inputs, port("h", 1)], [*outputs, port("next", 1)]
        nodes.append(helper.make_node("Identity", ["y"], ["next"]))
    constants = [numpy_helper.from_array(np.float32(weights), "w")]
    graph = helper.make_graph(nodes, "plain", inputs, outputs, constants)
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def test_a_plain_model_may_give_actions_or_logits_and_have_a_state(tmp_path):
    assert returns(plain_model(tmp_path / "a.onnx", [[0], [0], [-0.5]])) == returns(damper)
    recurrent = plain_model(tmp_path / "b.onnx", [[0], [0.05], [0]], recurrent=True)
    np.testing.assert_allclose(returns(recurrent), returns(Integrator()), rtol=1e-3)
    logits = plain_model(tmp_path / "c.onnx", [[0, 0], [0, 0], [0, 1], [0, 1]])
    rule = returns(lambda seen: seen[2] + seen[3] > 0, "CartPole-v1")
    assert returns(logits, "CartPole-v1") == rule
    with pytest.raises(ps.InputError, match=r"the input 'x' of c.onnx has the shape"):
        returns(logits)
    logits.write_bytes(b"not a model")
    with pytest.raises(ps.InputError, match="is not an ONNX model"):
        returns(logits)


def test_exporting_a_controller_points_to_imitating_it(tmp_path):
    with pytest.raises(ps.InputError, match=r"ps\.imitate"):
        ps.export(Integrator(), tmp_path / "loop.h")
    with pytest.raises(ps.InputError, match="`polyspan imitate` copies it"):
        ps.export("loops:PI", tmp_path / "loop.h")


def test_a_started_policy_is_a_controller_too():
    policy = random_policy("CartPole-v1")
    assert returns(policy.start(), "CartPole-v1") == returns(policy, "CartPole-v1")


def test_one_controller_is_filmed_twice_from_the_same_state(tmp_path):
    pid = Integrator()
    first, second = ps.watch({"a": pid, "b": pid}, "Pendulum-v1", tmp_path / "film.gif", steps=3)
    assert first.total == second.total and pid.resets == 2
