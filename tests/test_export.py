"""Exported models act like `act` under onnxruntime."""

import json
import sys
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from networks import NETWORKS, acted, assert_within_the_bound, further_inputs, screen
from policies import SPACES as FLOAT32_SPACES
from policies import assert_same_actions, built, episodes
from probes import normaliser_of, random_policy
from test_user_envs import LEAVES, Anything

import polyspan as ps
from polyspan.policy.export import check_ending, stored_trial, write_policy

DOMAINS = [ps.Simplex(1), ps.Simplex(4), ps.Curve(3), ps.Vertices(3), ps.Cube(2), ps.Cube(3)]
SPACES = [
    *LEAVES,
    spaces.Box(1e6, 1e6 + 1, (3,), np.float32),
    spaces.Box(1e12, 1e12 + 1, (3,), np.float64),
    spaces.Box(-np.inf, np.inf, (2,), np.float64),
    spaces.Box(-1, 1, (2,), np.float16),
    spaces.Box(-40, 7, (2, 2), np.int64),
    spaces.Discrete(4, start=10**12),
    spaces.MultiDiscrete([[2, 5], [3, 1]], np.int8, start=[[-1, 0], [7, 2]]),
    spaces.Tuple([spaces.Discrete(3), spaces.Dict(dict(enumerate(LEAVES))), spaces.Box(0, 9)]),
    spaces.Dict({"a.0": spaces.Discrete(2), "a": spaces.Tuple([spaces.Box(0, 1)])}),
    spaces.Tuple([spaces.Box(0, 1, (0,)), spaces.Box(0, 1, (2,))]),
]


def opened(path):
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def leaves(value):
    if isinstance(value, dict | tuple):
        parts = value.values() if isinstance(value, dict) else value
        return [leaf for part in parts for leaf in leaves(part)]
    return [value]


def assert_alike(found, expected):
    for ours, theirs in zip(found, leaves(expected), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.kind == "f":
            spread = np.ptp(theirs.astype(float)) if theirs.size else 0
            last_digit = np.spacing(np.abs(theirs)).astype(float)
            assert (np.abs(ours - theirs) <= 1e-5 * max(spread, 1) + last_digit).all()
        else:
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("space", SPACES, ids=lambda space: str(space)[:40])
def test_every_kind_of_space(tmp_path, space):
    policy, many = random_policy(Anything(space, space)), batch_space(space, 200)
    many.seed(0)
    observations = many.sample()
    features = policy.encoder(policy.observation_space.columns(observations)[0])
    policy = replace(policy, normaliser=normaliser_of(features))
    contract = ps.export(policy, tmp_path / "m.onnx")
    model = opened(tmp_path / "m.onnx")
    inputs = dict(zip(contract.observations, leaves(observations), strict=True))
    assert_alike(model.run(list(contract.actions), inputs), policy.act(observations))
    assert_alike(model.run(None, contract.sample_inputs), contract.sample_outputs)


@pytest.mark.parametrize("domain", DOMAINS, ids=str)
@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize("shared", [False, True])
def test_every_domain_at_a_fixed_point_and_at_any(tmp_path, domain, activation, shared):
    policy, rng = random_policy("Pendulum-v1", domain), np.random.default_rng(0)
    first, last = policy.actor.layers
    if shared:  # as the skill methods are: only the first bias differs
        first = first._replace(weight=first.weight[:1])
        last = last._replace(weight=last.weight[:1], bias=last.bias[:1])
    layers = first, last._replace(weight=last.weight / 8)  # few actions then reach their bounds
    policy = replace(policy, actor=policy.actor._replace(layers=layers), activation=activation)
    ps.export(policy, tmp_path / "all.onnx", subspace=True)
    whole, points = opened(tmp_path / "all.onnx"), domain.spread(3).T
    for point, count in zip([*points, 2 * points[0] - points[1]], (1, 2, 50, 7), strict=True):
        inputs = {"observation": rng.normal(0, 4, (count, 3)).astype(np.float32)}
        expected = policy.at(point).act(inputs["observation"])
        ps.export(policy.at(point), tmp_path / "one.onnx")
        assert_alike(opened(tmp_path / "one.onnx").run(None, inputs), expected)
        assert_alike(whole.run(None, inputs | {"point": point.astype(np.float32)}), expected)


def test_a_model_is_old_fashioned_and_repeatable(tmp_path):
    for name in "ab":
        ps.export(random_policy("Pendulum-v1"), tmp_path / name, subspace=True)
    model = onnx.shape_inference.infer_shapes(onnx.load(tmp_path / "a"))
    assert (model.ir_version, model.opset_import[0].version) == (6, 11)
    types = {value.type.tensor_type.elem_type for value in model.graph.value_info}
    assert types == {onnx.TensorProto.FLOAT}
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_the_command_prints_the_contract_that_the_model_holds(python, tmp_path):
    origin = {"env": {"name": "Arm-v0", "wrappers": ["FrameStackObservation"]}}
    replace(random_policy("Pendulum-v1"), origin=origin).save(tmp_path / "p")
    words = "-X", "importtime", "-m", "polyspan", "export", "p", "--out", "m.onnx"
    result = python(*words, "--subspace", "--json", cwd=tmp_path)
    assert result.returncode == 0 and "jax" not in result.stderr
    printed, model = json.loads(result.stdout), opened(tmp_path / "m.onnx")
    stored = json.loads(model.get_modelmeta().custom_metadata_map["polyspan.contract"])
    assert printed == stored | {"out": "m.onnx"} and stored["wrappers"] == origin["env"]["wrappers"]
    assert {port.name: port.shape for port in model.get_inputs()} == {
        name: port["shape"] for name, port in stored["inputs"].items()
    }
    outputs = model.run(None, stored["sample"]["inputs"])
    np.testing.assert_allclose(outputs[0], stored["sample"]["outputs"]["action"], atol=1e-5)
    assert "already exists" in python(*words[2:], cwd=tmp_path).stderr

    text = str(ps.export(tmp_path / "p", tmp_path / "m.onnx"))
    for part in ("observation: float32[batch, 3]", "not inside: FrameStack", "action = [["):
        assert part in text


@pytest.mark.slow
def test_a_policy_trained_with_a_history_is_saved_and_exported(tmp_path):
    trained = ps.train(
        "Pendulum-v1", method="single", network={"history": 2}, steps=4096, progress=False
    )
    trained.save(tmp_path / "p")
    contract, seen = (
        ps.export(tmp_path / "p", tmp_path / "m.onnx"),
        episodes(trained.observation_space),
    )
    assert contract.state_size == 2 * (3 + 1)
    found = run_episodes(opened(tmp_path / "m.onnx"), contract, seen)
    assert_same_actions(trained, found, acted(trained, seen))


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ps.MissingExtraError, match=r"\[onnx\]"):
        ps.export(random_policy("CartPole-v1"), tmp_path / "m.onnx")
    with pytest.raises(ps.MissingExtraError):
        check_ending("m.onnx")


def test_the_sample_action_is_not_saturated(tmp_path):
    policy = random_policy("Pendulum-v1")
    *hidden, last = policy.actor.layers
    layers = (*hidden, last._replace(weight=20 * last.weight))
    eager = replace(policy, actor=policy.actor._replace(layers=layers))
    assert abs(ps.export(eager, tmp_path / "m.onnx").sample_outputs["action"].item()) < 2


def run_episodes(model, contract, observations, controller_action=None, mask=None):
    """Flat observations (steps, width, count) to flat actions, as the contract says to."""
    parts, count, actions = (
        ps.Space.container("Dict", contract.inputs),
        observations.shape[2],
        [],
    )
    state = {"state": np.zeros((count, contract.state_size), "f")} if contract.state_size else {}
    point = {"point": np.float32(contract.point)} if contract.subspace else {}
    if controller_action is not None:
        observations = np.concatenate([observations, controller_action], axis=1)
    for step, columns in enumerate(observations):
        inputs = {
            name: value.astype(contract.dtype(contract.inputs[name]))
            for name, value in parts.unflatten(columns).items()
        }
        if mask is not None:
            inputs["mask"] = mask[step].T.astype(contract.mask_dtype)
        outputs = model.run(None, inputs | state | point)
        if state:
            state = {"state": outputs.pop()}
        actions.append(np.hstack([part.reshape(count, -1).astype(float) for part in outputs]).T)
    return np.array(actions)


@pytest.mark.parametrize("name", ["matrix", "half_open", "uneven", "nested"])
@pytest.mark.parametrize("subspace", [False, True])
def test_a_model_takes_and_returns_the_history(tmp_path, name, subspace):
    space = FLOAT32_SPACES[name]
    policy, observations = built(space, space, history=3), episodes(space)
    contract = ps.export(policy, tmp_path / "m.onnx", subspace=subspace)
    model, stored = opened(tmp_path / "m.onnx"), contract.to_json()
    found = run_episodes(model, contract, observations)
    assert_same_actions(policy, found, acted(policy, observations))
    assert_alike(model.run(None, contract.sample_inputs), contract.sample_outputs)
    state = {"shape": ["batch", policy.step.carry_size], "dtype": "float32"}
    assert stored["inputs"]["state"] == stored["outputs"]["next_state"] == state
    assert stored["history_length"] == 3 and "zeros when an episode starts" in str(contract)


@pytest.mark.parametrize("name", FLOAT32_SPACES)
def test_a_fixed_batch_and_float32_throughout(tmp_path, name):
    space = FLOAT32_SPACES[name]
    policy, observations = built(space, space, history=len(name) % 2), episodes(space)
    contract = ps.export(policy, tmp_path / "m.onnx", batch=3, float32=True)
    assert_fixed_and_float32(tmp_path / "m.onnx")
    model = opened(tmp_path / "m.onnx")
    found = run_episodes(model, contract, observations)
    rounded = np.array([space.columns(space.unflatten(each))[0] for each in found])  # to float16
    assert_same_actions(policy, rounded, acted(policy, observations))
    assert len(model.run(None, contract.sample_inputs)) == len(contract.sample_outputs)


def assert_fixed_and_float32(path):
    graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
    for value in (*graph.input, *graph.value_info, *graph.output):
        tensor = value.type.tensor_type
        assert tensor.elem_type == onnx.TensorProto.FLOAT
        assert all(axis.HasField("dim_value") for axis in tensor.shape.dim)


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("options", [{}, {"subspace": True, "batch": 3, "float32": True}], ids=len)
def test_every_kind_of_network(tmp_path, name, options):
    policy = NETWORKS[name].at(NETWORKS[name].domain.spread(4)[:, 3])
    observations, further = episodes(policy.observation_space), further_inputs(policy, 40, 3)
    contract = ps.export(policy, tmp_path / "m.onnx", **options)
    model, stored = opened(tmp_path / "m.onnx"), contract.to_json()
    found = run_episodes(model, contract, observations, **further)
    assert_same_actions(policy, found, acted(policy, observations, **further))
    assert_alike(model.run(None, contract.sample_inputs), contract.sample_outputs)
    shapes = {name: port["shape"] for name, port in stored["inputs"].items()}
    assert {port.name: port.shape for port in model.get_inputs()} == shapes
    operators = [node.op_type for node in onnx.load(tmp_path / "m.onnx").graph.node]
    assert operators.count("Conv") == len(policy.convolutions)
    if options:
        assert_fixed_and_float32(tmp_path / "m.onnx")


def test_rounding_never_takes_a_correction_beyond_its_bound(tmp_path):
    policy = NETWORKS["residual"]
    contract, further = ps.export(policy, tmp_path / "m.onnx"), further_inputs(policy, 1, 5000)
    observations = episodes(policy.observation_space, 1, 5000)
    found = run_episodes(opened(tmp_path / "m.onnx"), contract, observations, **further)
    assert_within_the_bound(policy, found, **further)
    assert contract.to_json()["residual_bound"] == [0.3, 7.1]


def test_the_sample_mask_changes_the_action(tmp_path):
    contract = ps.export(NETWORKS["masked"], tmp_path / "m.onnx")
    unmasked = NETWORKS["masked"].act(contract.sample_inputs["observation"])
    assert contract.sample_outputs["action"] != unmasked


def test_a_batch_of_pictures_too_large_for_the_sample_is_refused(tmp_path):
    policy = built(screen(64, 64, 3), FLOAT32_SPACES["uneven"], convolutions=((1, 8, 8),))
    with pytest.raises(ps.InputError, match="batch must be at most 325"):
        ps.export(policy, tmp_path / "m.onnx", batch=4096)


def format_in(path):
    data = path.read_bytes()
    return "h" if data.startswith(b"/*") else "safetensors" if data[8:9] == b"{" else "onnx"


@pytest.mark.parametrize("ending", ["safetensors", "onnx", "h", "ONNX"])
def test_the_ending_picks_the_format(tmp_path, ending):
    plain = built(FLOAT32_SPACES["matrix"], FLOAT32_SPACES["matrix"])
    path = tmp_path / f"p.{ending}"
    for write, trial in ((ps.export, None), (write_policy, 0), (write_policy, 7)):
        check_ending(path, plain)
        write(replace(plain, origin={"trial": trial}), path)
        assert (format_in(path), stored_trial(path)) == (ending.lower(), trial)


def test_other_endings_are_refused_and_no_ending_gets_the_usual_format(tmp_path):
    policy = built(FLOAT32_SPACES["matrix"], FLOAT32_SPACES["matrix"])
    for write in (ps.export, write_policy, lambda _, path: check_ending(path)):
        with pytest.raises(ps.InputError, match=r"ending '\.c'.*\.safetensors.*\.onnx.*\.h"):
            write(policy, tmp_path / "q.c")
    for name in ("q.onnx", "q.h"):
        with pytest.raises(ps.InputError, match=r"ps\.export"):
            policy.save(tmp_path / name)
    for name, options in (("q.h", {"batch": 1}), ("q.onnx", {"batch": 0})):
        with pytest.raises(ps.InputError, match="batch"):
            ps.export(policy, tmp_path / name, **options)
    assert not list(tmp_path.iterdir())
    for write, usual in ((ps.export, "onnx"), (write_policy, "safetensors")):
        write(policy, tmp_path / "mass-1.5")
        assert format_in(tmp_path / "mass-1.5") == usual
