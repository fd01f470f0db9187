"""Whether the arrays of a file make a policy. Each check raises a `ValueError` if they do not."""

from collections.abc import Mapping

import numpy as np

from polyspan.arrays import Array
from polyspan.policy.network import Actor
from polyspan.policy.normaliser import Normaliser
from polyspan.policy.step import PolicyStep


def check_shapes(
    actor: Actor, anchors: int, step: PolicyStep, normaliser: Normaliser, probes: Array
) -> None:
    distribution, inputs = step.distribution, step.perceptron_size
    mean, scale, clip = normaliser
    fits = step.features > 0 and distribution.size > 0 and len(actor.layers) > 0
    fits &= mean.shape == scale.shape == (step.features, 1) and clip.shape == ()
    fits &= probes.ndim == 2 and len(probes) == step.input_size
    fits &= not (step.picture and step.history)
    shapes: list[tuple[int, ...]] = list(step.picture.weight_shapes) if step.picture else []
    if actor.gru:
        fits &= step.memory > 0
        shapes += [(3 * step.memory, inputs - step.memory), (3 * step.memory, step.memory)]
    for _, bias in actor.layers:
        shapes.append((bias.shape[-1], inputs))
        inputs = bias.shape[-1]
    log_stds = 0 if distribution.squashed else distribution.num_continuous
    expected: list[tuple[Array, tuple[int, ...]]] = [(actor.log_std, (log_stds,))]
    for (weight, bias), shape in zip(actor.all_layers, shapes, strict=True):
        expected += [(weight, shape), (bias, shape[:1])]
    for array, shape in expected:
        fits &= array.shape in ((1, *shape), (anchors, *shape))
    if not fits or inputs != distribution.last_layer_size:
        raise ValueError("the shapes of its arrays do not fit its spaces")


def check_numbers(tensors: Mapping[str, Array]) -> None:
    for name, array in tensors.items():
        allowed = array >= 0 if name == "normaliser.clip" else np.isfinite(array)
        if array.dtype.kind not in "fiu" or not allowed.all():
            raise ValueError(f"{name} does not hold finite real numbers")
