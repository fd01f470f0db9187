"""What running on an accelerator needs, checked without one."""

import re

import numpy as np
import pytest
from probes import SMALL

import polyspan as ps
from polyspan.training.learn import learner

ON_THE_SECOND_DEVICE = """
import jax, polyspan as ps
from polyspan.training.dispatch import OneByOne

places, run = set(), OneByOne.run

def spy(*arguments):
    state, report = run(*arguments)
    places.update(x.device.id for x in jax.tree.leaves((report.rollout, state)))
    return state, report

OneByOne.run = spy
with jax.default_device(jax.devices()[1]):
    policy = ps.train("CartPole-v1", method="single", steps=5000, progress=False)
policy.save("policy.safetensors")
print(places, {type(x).__name__ for x in jax.tree.leaves(policy.actor)})
"""


def test_a_run_keeps_to_the_default_device_and_its_policy_to_none(python, tmp_path):
    flags = "--xla_force_host_platform_device_count=2"
    run = python("-c", ON_THE_SECOND_DEVICE, cwd=tmp_path, XLA_FLAGS=flags, JAX_PLATFORMS="cpu")
    assert run.stdout.strip() == "{1} {'ndarray'}", run.stderr
    assert ps.load(tmp_path / "policy.safetensors").act(np.zeros(4)) in (0, 1)


@pytest.mark.parametrize("method", ["ensemble", "lop"])
def test_every_product_asks_for_full_precision(method, monkeypatch):
    """Mixing the weights is a product too."""
    compiled = learner.compiled

    def lowered(function):
        def stop(*arguments):
            raise StopIteration(compiled(function).lower(*arguments).as_text())

        return stop

    monkeypatch.setattr(learner, "compiled", lowered)
    with pytest.raises(StopIteration) as caught:
        ps.train("Pendulum-v1", method=method, episodes=20, **SMALL)
    products = re.findall("dot_general.*", caught.value.value)
    assert len(products) > 10 and all("[HIGHEST, HIGHEST]" in each for each in products)
