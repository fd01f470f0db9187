"""The host collector's shortcuts give what the plain formulas do."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from polyspan.envs.vec_env import Step
from polyspan.policy.normaliser import Normaliser
from polyspan.training.collect.features import Features
from polyspan.training.collect.scaling import Moments

NUMBERS = st.sampled_from([0.0, -3.0, 1e300, np.inf, -np.inf, np.nan])


@given(st.sampled_from([1, 3, 3000]), st.lists(st.integers(0, 9), max_size=6), st.booleans())
def test_features_match_the_normaliser_and_the_moments(width, counts, in_bytes):
    rng, dtype = np.random.default_rng(0), np.uint8 if in_bytes else np.float64
    offset = 0 if in_bytes else 1e9
    steps = [(offset + rng.integers(256, size=(width, n))).astype(dtype) for n in (*counts, 2)]
    normaliser = Normaliser(offset + rng.uniform(0, 255, (width, 1)), rng.random((width, 1)), 50.0)
    features, transposed = Features(normaliser, dtype), Features(normaliser, dtype)
    for raw in steps:
        np.testing.assert_allclose(features.normalised(raw), normaliser(np, raw), atol=1e-4)
        features.add(raw), transposed.add(np.asfortranarray(raw))
    np.testing.assert_equal(features.sums(), transposed.sums())
    seen = np.hstack(steps) - offset
    moments = Moments.start(width).plus(np, features.sums(), seen.shape[1])
    np.testing.assert_allclose((moments.origin - offset + moments.mean)[:, 0], seen.mean(axis=1))
    np.testing.assert_allclose(moments.variance[:, 0], seen.var(axis=1), atol=1e-9)


@given(st.lists(NUMBERS, min_size=6, max_size=6), st.lists(st.booleans(), min_size=2, max_size=2))
def test_the_quick_check_finds_exactly_the_broken_steps(numbers, valid):
    table, flags = np.reshape(numbers, (3, 2)), np.zeros(2, bool)
    step = Step(table[:2], table[2], flags, flags, np.array(valid))
    assert step.any_broken() == (~np.isfinite(table[:, np.array(valid)])).any()
