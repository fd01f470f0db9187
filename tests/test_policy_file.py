"""Saving and loading."""

import json
import os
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


def test_no_cut_or_flipped_file_acts_differently(saved):
    data, rng = saved.read_bytes(), np.random.default_rng(0)
    for _ in range(500):
        damaged = bytearray(data[: rng.integers(len(data))] if rng.random() < 0.3 else data)
        if damaged:
            damaged[rng.integers(len(damaged))] ^= 1 << rng.integers(8)
        saved.write_bytes(damaged)
        with pytest.raises(ps.InputError, match=r"p.safetensors"):
            ps.load(saved)


def test_other_files_are_named_for_what_they_are(saved, monkeypatch):
    with pytest.raises(ps.InputError, match="no policy file"):
        ps.load(saved.parent)
    description, tensors = file.read(saved)
    file.write(saved, description | {"format": 2}, tensors)
    with pytest.raises(ps.InputError, match=r"version 2.*upgrade"):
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
