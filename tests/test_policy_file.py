"""Saving and loading."""

import json
import os
import pickle
import subprocess
import venv
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from policies import SPACES, acted, built, episodes
from probes import random_policy

import polyspan as ps
from polyspan.policy import file

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture
def saved(tmp_path):
    random_policy("Pendulum-v1").save(tmp_path / "p.safetensors")
    return tmp_path / "p.safetensors"


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
@pytest.mark.parametrize(
    "domain", [ps.Simplex(3), ps.Curve(3), ps.Vertices(2), ps.Cube(2)], ids=str
)
def test_a_policy_comes_back_whole(tmp_path, name, domain):
    policy = random_policy(name, domain).at(domain.spread(3)[:, 1])
    policy.save(tmp_path / "new" / "ünï côde")
    loaded = ps.load(tmp_path / "new" / "ünï côde")
    observations = np.random.default_rng(0).normal(size=(50, policy.observation_space.width))
    np.testing.assert_array_equal(loaded.act(observations), policy.act(observations))
    assert (loaded.domain, loaded.observation_space) == (domain, policy.observation_space)
    assert loaded.behaviour_distance() == policy.behaviour_distance()


def test_a_stored_file_of_format_1_acts_as_it_did():
    recorded = json.loads((SAMPLES / "policy-1.json").read_text())
    actions = ps.load(SAMPLES / "policy-1.safetensors").act(recorded["observations"])
    np.testing.assert_allclose(actions, recorded["actions"], atol=1e-5)


def test_a_stored_file_of_format_2_acts_as_it_did():
    recorded = json.loads((SAMPLES / "policy-2.json").read_text())
    controller = ps.load(SAMPLES / "policy-2.safetensors").start()
    actions = [controller.act(observation) for observation in recorded["observations"]]
    np.testing.assert_allclose(actions, recorded["actions"], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("actions", "history", "version"),
    [("matrix", 0, 1), ("largest", 0, 1), ("matrix", 2, 2), ("gigahertz", 0, 2)],
)
def test_version_2_is_written_only_where_version_1_would_act_differently(
    tmp_path, actions, history, version
):
    policy = built(SPACES["matrix"], SPACES[actions], history=history)
    policy.save(tmp_path / "p")
    assert file.read(tmp_path / "p")[0]["format"] == version
    seen = episodes(SPACES["matrix"], steps=5)
    np.testing.assert_array_equal(acted(ps.load(tmp_path / "p"), seen), acted(policy, seen))


def test_large_bounds_in_a_file_of_format_1_keep_their_meaning(tmp_path):
    recorded = json.loads((SAMPLES / "policy-1-large.json").read_text())
    old = ps.load(SAMPLES / "policy-1-large.safetensors")
    old.at(old.point).save(tmp_path / "again")
    assert file.read(tmp_path / "again")[0]["format"] == 1
    for policy in (old, ps.load(tmp_path / "again")):
        actions = policy.act(recorded["observations"])
        np.testing.assert_allclose(actions, recorded["actions"], rtol=0, atol=1e-5)
    longer = built(old.observation_space, old.action_space, history=1)
    replace(longer, large_bounds=False).save(tmp_path / "longer")
    assert ps.load(tmp_path / "longer").decoder.distribution == old.decoder.distribution


@pytest.mark.parametrize("ending", ["safetensors", "onnx", "h"])
def test_a_text_argument_in_an_older_file_is_not_passed_on(tmp_path, ending):
    stored, path = SAMPLES / "policy-1-large.safetensors", tmp_path / f"p.{ending}"
    origin = file.read(stored)[0]["origin"]
    assert json.dumps(origin).count("FAKE-key") == 5
    assert "FAKE-key" not in str(ps.load(stored).origin)
    for policy in (stored, replace(ps.load(stored), origin=origin)):
        contract = ps.export(policy, path)
        assert b"FAKE-key" not in path.read_bytes() and "FAKE-key" not in str(contract)
        assert b"Tuner-v0 (band=2" in path.read_bytes()


def test_the_files_of_other_libraries_and_exports_are_named_with_a_remedy(saved, tmp_path):
    with zipfile.ZipFile(tmp_path / "sb3.zip", "w") as archive:
        archive.writestr("policy.pth", "")
    (tmp_path / "agent.pkl").write_bytes(pickle.dumps({"weights": [1.0]}))
    for name in ("m.onnx", "model", "legs.h"):
        ps.export(saved, tmp_path / name)
    for names, cause in (
        (("sb3.zip", "agent.pkl"), "Stable-Baselines3"),
        (("m.onnx", "model"), "an ONNX model"),
        (("legs.h",), "a C header"),
    ):
        for name in names:
            with pytest.raises(ps.InputError, match=f"{name} is .*{cause}.*polyspan train"):
                ps.load(tmp_path / name)
    assert ps.load(saved.rename(tmp_path / "misnamed.onnx")).domain == ps.Simplex(3)


def test_loading_and_acting_need_only_numpy_and_safetensors(python, saved):
    result = python(
        "-c",
        "import sys, numpy.random; before = set(sys.modules); import polyspan as ps;"
        f"ps.load({str(saved)!r}).act([1, 0, 0]);"
        "added = {name.split('.')[0] for name in set(sys.modules) - before};"
        "print(*sorted(added - sys.stdlib_module_names))",
    )
    assert result.stdout.split() == ["polyspan", "safetensors"], result.stderr


@pytest.mark.slow
def test_the_light_install_acts(python, saved, tmp_path):
    venv.create(tmp_path / "light")
    light = tmp_path / "light" / ("Scripts" if os.name == "nt" else "bin") / "python"
    for packages in (["numpy", "safetensors"], ["--no-deps", SAMPLES.parent.parent]):
        result = python("-m", "pip", "--python", light, "install", *packages)
        assert result.returncode == 0, result.stderr
    script = (
        "import importlib.metadata, polyspan as ps;"
        f"print(ps.load({str(saved)!r}).at([1, 0, 0]).act([1, 0, 0])[0]);"
        "print(*sorted(each.name for each in importlib.metadata.distributions()))"
    )
    action, *installed = subprocess.check_output([light, "-Ic", script], text=True).split()
    assert installed == ["numpy", "polyspan", "safetensors"]
    assert float(action) == pytest.approx(ps.load(saved).at([1, 0, 0]).act([1, 0, 0])[0], abs=1e-5)


def damaged(data, count):
    """Cut, flipped, overwritten, shortened and lengthened copies, in turn."""
    rng = np.random.default_rng(0)
    for number in range(count):
        copy, at, size = bytearray(data), rng.integers(len(data)), rng.integers(4, 64)
        match number % 5:
            case 0:
                del copy[at:]
            case 1:
                copy[at] ^= 1 << rng.integers(8)
            case 2:
                copy[at : at + size] = rng.bytes(size)
            case 3:
                del copy[at : at + size]
            case 4:
                copy[at:at] = rng.bytes(size)
        yield copy


def test_cut_and_corrupted_files_are_refused(saved):
    for data in damaged(saved.read_bytes(), 1000):
        saved.write_bytes(data)
        with pytest.raises(ps.InputError, match=r"p.safetensors"):
            ps.load(saved)


def header(text=None, length=None, **probes):
    """Rewrite the safetensors header, or what it says about one tensor."""

    def forge(path):
        data = path.read_bytes()
        end = 8 + int.from_bytes(data[:8], "little")
        table = json.loads(data[8:end])
        table["probes"] |= probes
        table["__metadata__"] |= {file.KEY: text} if text else {}
        new = json.dumps(table).encode()
        path.write_bytes((length or len(new)).to_bytes(8, "little") + new + data[end:])

    return forge


def signed(tensors=(), **entries):
    """Change the content, and give it a valid checksum."""

    def forge(path):
        description, arrays = file.read(path)
        file.write(path, description | entries, arrays | dict(tensors))

    return forge


def leaf(kind, low, high, shape=None):
    return {"kind": kind, "dtype": "int64", "low": low, "high": high, "shape": shape or [len(low)]}


def nested(space, depth):
    return nested({"kind": "Tuple", "keys": [0], "parts": [space]}, depth - 1) if depth else space


BLIND = {
    "layers.0.weight": np.zeros((3, 8, 0), np.float32),
    "normaliser.mean": np.zeros((0, 1)),
    "normaliser.scale": np.zeros((0, 1)),
    "probes": np.zeros((0, 2**40), np.float32),
}
WRONG_SPACES = {
    "a huge box": leaf("Box", [0], [1], [10**6, 10**6]),
    "a box beyond any index": leaf("Box", [0], [1], [10**30]),
    "a huge Discrete": leaf("Discrete", [0], [10**15]),
    "an endless Discrete": leaf("Discrete", ["inf"], ["inf"]),
    "huge discrete sizes that cancel": leaf("MultiDiscrete", [0, 0], [10**12, 1 - 10**12]),
    "a huge dtype": leaf("Box", [0], [1]) | {"dtype": "(1000000,1000)f8"},
    "a wide box deep down": nested(leaf("Box", [0] * 10**5, [1] * 10**5), 200),
}
FORGERIES = {
    "a huge header": header(length=2**62),
    "a header beyond the file": header(length=90_000_000),
    "a huge tensor": header(shape=[10**6, 10**6]),
    "a tensor beyond any index": header(shape=[2**63, 2**63]),
    "huge offsets": header(shape=[10**6, 10**6], data_offsets=[0, 4 * 10**12]),
    "a thousand axes": header(shape=[48, *[1] * 1000]),
    "bfloat16": header(dtype="BF16", shape=[96]),
    "float8": header(dtype="F8_E4M3", shape=[192]),
    "float4": header(dtype="F4", shape=[384]),
    "deep JSON": header("[" * 10**6),
    "a huge number": header('{"format": ' + "9" * 10**6 + "}"),
    "JSON that is no table": header("[1]"),
    "many layers": signed(layers=10**15),
    "no layers": signed(
        {"log_std": np.zeros((1, 3))}, layers=0, action_space=leaf("Box", [0] * 3, [1] * 3)
    ),
    "a long history": signed(format=2, history_length=10**15, large_bounds=True),
    "a negative history": signed(format=2, history_length=-1, large_bounds=True),
    "many anchors": signed(domain={"name": "curve", "anchors": 10**12}),
    "a long activation": signed(activation="tanh" * 10**5),
    "huge empty weights": signed({"layers.0.weight": np.zeros((2**40, 0, 3), np.float32)}),
    "huge empty probes": signed(BLIND, observation_space=leaf("Box", [], [])),
    "a NaN weight": signed({"layers.1.bias": np.full((3, 1), np.nan, np.float32)}),
    "a NaN clip": signed({"normaliser.clip": np.array(np.nan)}),
    "complex weights": signed({"layers.1.bias": np.ones((3, 1), np.complex64)}),
    "crossed bounds": signed(action_space=leaf("Box", [1], [0])),
    "NaN bounds": signed(action_space=leaf("Box", ["nan"], [0])),
    **{
        f"{name} as the {role}": signed(**{f"{role}_space": space})
        for name, space in WRONG_SPACES.items()
        for role in ("observation", "action")
    },
}


@pytest.mark.parametrize("claim", FORGERIES)
def test_false_claims_are_refused_in_one_line(saved, claim):
    FORGERIES[claim](saved)
    with pytest.raises(ps.InputError, match=r"\A[^\n]*p.safetensors [^\n]{,300}\Z"):
        ps.load(saved)


def test_other_files_are_named_for_what_they_are(saved, monkeypatch):
    with pytest.raises(ps.InputError, match="no policy file"):
        ps.load(saved.parent)
    description, tensors = file.read(saved)
    file.write(saved, description | {"format": 99}, tensors)
    with pytest.raises(ps.InputError, match=r"version 99.*upgrade"):
        ps.load(saved)
    file.write(saved, description, tensors | {"layers.0.bias": np.zeros((3, 9), np.float32)})
    with pytest.raises(ps.InputError, match="shapes"):
        ps.load(saved)
    safetensors.numpy.save_file({"x": np.zeros(1)}, saved)
    with pytest.raises(ps.InputError, match="not a polyspan policy"):
        ps.load(saved)


def test_a_failed_save_keeps_the_old_file(saved, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*p.safetensors"):
        random_policy("CartPole-v1").save(saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize(
    "record",
    [{"id": "antigravity:X-v0"}, {"id": "CartPole-v1", "faults": [{"name": "antigravity:X"}]}, {}],
)
def test_a_stored_environment_never_imports_what_it_names(record):
    with pytest.raises(ps.InputError, match="name the environment"):
        ps.Task.from_json(record)
