"""Convolutions, the GRU, masks and squashing when a policy acts, against their formulas."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from policies import acted, built, episodes, leaf, parts
from scipy.signal import correlate
from scipy.special import expit

import polyspan as ps
from polyspan.policy.distribution import Distribution
from polyspan.policy.picture import Picture, default_convolutions
from polyspan.training.finetuning import with_more_inputs

SAMPLES = Path(__file__).parent / "samples"
BOX = ps.Space.box([-5, -5, -5], [5, 5, 5])
CHOICES = leaf("MultiDiscrete", [0, 0], [1, 3])


def picture(*shape, dtype=np.uint8):
    return ps.Space.box(np.zeros(shape), 255, dtype)


CAMERA = parts("Dict", arm=BOX, camera=picture(9, 7, 2), gear=ps.Space.discrete(3))
KINDS = {
    "memory": (BOX, BOX, dict(memory=5)),
    "memory and history": (BOX, CHOICES, dict(memory=5, history=2, masked=True)),
    "picture": (picture(2, 9, 8), BOX, dict(convolutions=((3, 3, 2), (4, 2, 1)))),
    "all": (CAMERA, BOX, dict(convolutions=((3, 3, 2),), memory=4, squashed=True)),
}
each_kind = pytest.mark.parametrize("kind", KINDS)


def example(kind, domain=None):
    observations, actions, options = KINDS[kind]
    return built(observations, actions, domain, **options)


def test_a_convolution_is_a_strided_cross_correlation():
    policy = built(CAMERA, BOX, hidden=(), convolutions=((4, 3, 2),))
    (filters, biases), (weight, bias) = ((w[0], b[0]) for w, b in policy.member.all_layers)
    flat = episodes(CAMERA, 1, 1)[0]
    features = policy.normaliser(np, policy.encoder(flat))[:, 0]
    planes = features[3:-3].reshape(9, 7, 2).transpose(2, 0, 1)
    maps = [correlate(planes, each.reshape(2, 3, 3), "valid")[0, ::2, ::2] for each in filters]
    hidden = np.maximum(maps + biases[:, None, None], 0)
    expected = weight @ np.r_[hidden.ravel(), features[:3], features[-3:]] + bias
    found = policy.act(CAMERA.unflatten(flat))[0]
    np.testing.assert_allclose(found, 5 * expected.clip(-1, 1), atol=1e-4)


def test_the_gru_follows_its_equations():
    policy = built(BOX, BOX, hidden=(), memory=4)
    (wi, bi), (wh, bh), (w, b) = ((w[0], b[0]) for w, b in policy.member.all_layers)
    controller, h = policy.start(), np.zeros(4)
    for observation in episodes(BOX, 6, 1):
        x = policy.normaliser(np, observation)[:, 0]
        (ir, iz, i_n), (hr, hz, hn) = (wi @ x + bi).reshape(3, 4), (wh @ h + bh).reshape(3, 4)
        r, z = expit(ir + hr), expit(iz + hz)
        h = (1 - z) * np.tanh(i_n + r * hn) + z * h
        expected = 5 * (w @ np.r_[h, x] + b).clip(-1, 1)
        np.testing.assert_allclose(controller.act(observation[:, 0]), expected, atol=1e-4)
    with pytest.raises(ps.InputError, match=r"a memory.*policy\.start\(\)"):
        policy.act([0, 0, 0])


@each_kind
def test_mixing_by_block_and_by_sample_agree(kind):
    policy = example(kind, ps.Simplex(3))
    mix = np.random.default_rng(0).dirichlet([1, 1, 1], 4).T.astype(np.float32)
    arguments = np, "tanh", policy.step.picture
    by_block, _ = policy.actor.at(mix).run(*arguments, policy.probes)
    by_sample, _ = policy.actor.run(*arguments, policy.probes, mix.repeat(4, axis=1))
    alone, _ = policy.actor.at(mix[:, 2:3]).run(*arguments, policy.probes[:, 8:12])
    np.testing.assert_allclose(by_block, by_sample, atol=1e-5)
    np.testing.assert_allclose(by_block[:, 8:12], alone, atol=1e-5)


@each_kind
def test_a_saved_policy_acts_the_same(kind, tmp_path):
    policy = example(kind)
    policy.save(tmp_path / "policy.safetensors")
    loaded, observations = ps.load(tmp_path), episodes(policy.observation_space, 5)
    np.testing.assert_array_equal(acted(loaded, observations), acted(policy, observations))
    assert loaded.masked == policy.masked and loaded.behaviour_distance() > 0


def test_the_stored_policy_of_version_3_acts_as_it_did():
    policy, expected = ps.load(SAMPLES / "policy-3.safetensors"), SAMPLES / "policy-3.json"
    stored = json.loads(expected.read_text())
    found = acted(policy, np.array(stored["observations"]))
    np.testing.assert_allclose(found, stored["actions"], atol=1e-4)


def test_a_longer_history_changes_no_action_of_a_policy_with_memory():
    policy, observations = built(BOX, BOX, memory=5, history=1), episodes(BOX, 6)
    longer = with_more_inputs(policy, 3)
    np.testing.assert_allclose(acted(longer, observations), acted(policy, observations), atol=1e-5)
    assert longer.behaviour_distance() == pytest.approx(policy.behaviour_distance(), abs=1e-6)


@pytest.mark.parametrize(
    ("shape", "planes"),
    [
        ((84, 84), (1, 84, 84)),
        ((210, 160, 3), (3, 210, 160)),
        ((4, 84, 84), (4, 84, 84)),
        ((7, 7, 20), (20, 7, 7)),
        ((17, 8, 8), (17, 8, 8)),
        ((10, 10, 10), (10, 10, 10)),
        ((4, 48, 64, 3), (12, 48, 64)),
    ],
)
def test_the_usual_layouts_of_a_picture_get_convolutions_that_fit(shape, planes):
    space = picture(*shape)
    found = Picture.of(space, default_convolutions(space))
    assert found.sizes[0] == planes and min(found.sizes[-1]) >= 1 and max(found.sizes[-1][1:]) <= 8


def test_other_observations_get_no_convolutions_and_misfits_are_refused():
    for space in (BOX, picture(128), picture(3, 3, 2), picture(9, 9, 3, dtype=np.float32)):
        assert default_convolutions(space) == ()
    with pytest.raises(ps.InputError, match="2 to 4 axes"):
        Picture.of(BOX, [[8, 3, 1]])
    with pytest.raises(ps.InputError, match="9×7 is too small"):
        Picture.of(CAMERA, [[8, 3, 2], [8, 4, 1]])
    with pytest.raises(ps.InputError, match="channels, kernel, stride"):
        Picture.of(CAMERA, [[8, 3]])
    with pytest.raises(ps.InputError, match="FrameStackObservation"):
        ps.MLP(convolutions=((8, 3, 1),), history=2)


def some_true(size):
    return st.lists(st.booleans(), min_size=size, max_size=size).filter(any)


@given(some_true(2), some_true(4), st.booleans())
def test_a_masked_option_is_never_chosen(first, second, sample):
    policy, observations = built(BOX, CHOICES), episodes(BOX, 1, 50)[0].T
    for mask in (first + second, (np.array(first, np.int8), second), [first + second] * 50):
        chosen = policy.act(observations, sample=sample, rng=np.random.default_rng(0), mask=mask)
        assert np.array(first)[chosen[:, 0]].all() and np.array(second)[chosen[:, 1]].all()
    actions, _ = policy.predict(observations, action_masks=first + second)
    np.testing.assert_array_equal(actions, policy.start().act(observations, mask=first + second))


@pytest.mark.parametrize(
    ("mask", "complaint"),
    [
        ([1, 1, 1], "a number for each option"),
        ([0, 0, 1, 1, 1, 1], "allows no option"),
        ([0, 1, 2, 3, 0, 0], "1 or True"),
        ("all", "numbers or booleans"),
    ],
)
def test_a_wrong_mask_is_refused(mask, complaint):
    with pytest.raises(ps.InputError, match=complaint):
        built(BOX, CHOICES).act([0, 0, 0], mask=mask)
    with pytest.raises(ps.InputError, match="needs discrete actions"):
        built(BOX, BOX).act([0, 0, 0], mask=mask)


def test_a_mask_gives_the_distribution_over_the_allowed_options():
    distribution, logits = Distribution((), (4,)), np.log([[0.1], [0.2], [0.3], [0.4]])
    masks = np.array([[True], [False], [True], [False]])
    outputs = distribution.masked(np, logits, masks)
    np.testing.assert_allclose(distribution.expected(np, outputs)[:, 0], [0.25, 0, 0.75, 0])
    entropy = -0.25 * np.log(0.25) - 0.75 * np.log(0.75)
    assert distribution.entropy(np, outputs) == pytest.approx(entropy)


def test_a_squashed_density_integrates_to_one_over_the_actions():
    distribution, samples = Distribution((True,), (), squashed=True), np.linspace(-6, 6, 4001)[None]
    outputs = np.array([[0.7], [-0.3]]).repeat(4001, axis=1)
    density = np.exp(distribution.log_probability(np, outputs, samples))
    assert np.trapezoid(density, distribution.squash(np, samples)[0]) == pytest.approx(1, abs=1e-4)
