"""Policies of random weights for any spaces, built with no environment and no JAX."""

from itertools import pairwise

import numpy as np

import polyspan as ps
from polyspan.policy.coding import Decoder, Encoder
from polyspan.policy.network import Actor, Layer
from polyspan.policy.normaliser import Normaliser
from polyspan.policy.picture import Picture
from polyspan.policy.step import PolicyStep


def built(
    observation_space,
    action_space,
    domain=None,
    *,
    hidden=(8,),
    activation="tanh",
    history=0,
    memory=0,
    convolutions=(),
    squashed=False,
    masked=False,
):
    """Its normaliser suits observations that fill their bounds, or are of order one."""
    domain, rng = domain or ps.Simplex(2), np.random.default_rng(0)
    encoder, picture = Encoder(observation_space), Picture.of(observation_space, convolutions)
    distribution = Decoder(action_space, squashed=squashed).distribution
    step = PolicyStep(encoder.size, distribution, history, memory, picture)

    def normal(*shape):
        return rng.standard_normal((domain.anchors, *shape), np.float32)

    def layer(outputs, inputs):
        return Layer(normal(outputs, inputs) / inputs**0.5, normal(outputs) / 4)

    widths = step.perceptron_size, *hidden, distribution.last_layer_size
    layers = tuple(layer(outputs, inputs) for inputs, outputs in pairwise(widths))
    mean, scale = rng.normal(0, 0.1, (encoder.size, 1)), rng.uniform(1, 2, (encoder.size, 1))
    ranges, continuous = Decoder(observation_space), observation_space.continuous
    half_range = np.where(ranges.scale > 0, ranges.scale, 1)[continuous]
    rows = slice(encoder.num_continuous)
    mean[rows] = ranges.centre[continuous] + mean[rows] * half_range
    scale[rows] /= half_range
    log_std = normal(0 if squashed else distribution.num_continuous) / 10 - 0.5
    filters = tuple(layer(*shape) for shape in picture.weight_shapes) if picture else ()
    gru = (layer(3 * memory, widths[0] - memory), layer(3 * memory, memory)) if memory else ()
    return ps.Policy(
        Actor(layers, log_std, filters, gru),
        activation,
        Normaliser(mean, scale, np.array(10.0)),
        observation_space,
        action_space,
        domain,
        domain.centre,
        rng.standard_normal((step.input_size, 16), np.float32),
        history_length=history,
        convolutions=convolutions,
        squashed=squashed,
        masked=masked,
    )


def leaf(kind, low, high, dtype="int64"):
    return ps.Space.leaf(kind, low, high, dtype)


def parts(kind, *spaces, **named):
    return ps.Space.container(kind, named or dict(enumerate(spaces)))


box, INF, FLOAT32 = ps.Space.box, np.inf, np.finfo(np.float32).max
LEAVES = {
    "matrix": box(np.full((2, 3), -1), 3),
    "scalar": box(-INF, INF, np.float64),
    "half_open": box([0.1, -INF], [INF, -7.3]),
    "tenths": box([-0.1, 0.3], [0.1, 0.7], np.float64),
    "bytes": box([0, 0], 255, np.uint8),
    "integers": box([-3], 3, np.int64),
    "flags": box([0, 0], 1, bool),
    "constant": box([2], 2, np.float16),
    "halves": box([-1, -1], 1, np.float16),
    "largest": box([-FLOAT32], FLOAT32),
    "largest_double": box([np.finfo(float).min], np.finfo(float).max, np.float64),
    "one_value": leaf("Discrete", 0, 0),
    "from_minus_one": leaf("Discrete", -1, 1),
    "uneven": leaf("MultiDiscrete", [[1, -2], [0, 4]], [[2, 2], [2, 4]]),
    "binary": leaf("MultiBinary", [0, 0, 0], 1, "int8"),
}
# Every kind of space that float32 can hold.
SPACES = {
    **LEAVES,
    "gigahertz": box([2.4e9], 2.5e9, np.float64),
    "offset": box([1e3] * 3, 1e3 + 100),
    "nested": parts("Tuple", ps.Space.discrete(3), parts("Dict", **LEAVES), box([0], 9)),
    "with_empty": parts("Tuple", box(np.zeros(0), 1), box([0, 0], 1)),
}


def episodes(space, steps=40, count=3):
    """Flat observations (steps, width, count) that lie in the space, in its dtypes."""
    rng, ranges = np.random.default_rng(0), Decoder(space)
    low, high = space.bounds
    shape = (space.width, steps * count)
    continuous = ranges.centre + ranges.scale * rng.normal(0, 0.7, shape)
    first, last = np.where(space.continuous[:, None], 0, space.bounds)
    discrete = rng.integers(first, last + 1, shape)
    columns = np.where(space.continuous[:, None], continuous, discrete).clip(low, high)
    columns = space.columns(space.unflatten(columns))[0]
    return columns.reshape(space.width, steps, count).swapaxes(0, 1)


def acted(policy, observations):
    """The flat actions (steps, width, count) of a controller in those episodes."""
    controller, space = policy.start(), policy.observation_space
    actions = (controller.act(space.unflatten(columns)) for columns in observations)
    return np.array([policy.action_space.columns(action)[0] for action in actions])


def assert_same_actions(policy, found, expected):
    """Within 1e-5 of each action's range, which counts as 2 where there is none."""
    ranges = 2 * Decoder(policy.action_space).scale
    assert found.shape == expected.shape
    assert (np.abs(found - expected) <= 1e-5 * ranges).all()
    low, high = policy.action_space.bounds
    assert ((low <= found) & (found <= high)).all()
