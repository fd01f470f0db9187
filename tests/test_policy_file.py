"""Saving and loading."""

import json
import os
import subprocess
import venv
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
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
    "a huge choice": leaf("Discrete", [0], [10**15]),
    "an endless choice": leaf("Discrete", ["inf"], ["inf"]),
    "huge choices that cancel": leaf("MultiDiscrete", [0, 0], [10**12, 1 - 10**12]),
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
    file.write(saved, description | {"format": 3}, tensors)
    with pytest.raises(ps.InputError, match=r"version 3.*upgrade"):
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
