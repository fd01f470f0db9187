"""A policy with each kind of network, and the inputs that some take beside the observation."""

from dataclasses import replace

import numpy as np
from policies import SPACES, box, built, parts

import polyspan as ps

SENSORS, MOTORS = box([-5] * 5, 5), box([-2, 0], [2, 100])
MIXED = parts("Tuple", SPACES["uneven"], MOTORS, ps.Space.discrete(3), SPACES["half_open"])
TWO_LAYERS = (3, 3, 2), (4, 2, 1)


def screen(*shape, high=255, dtype=np.uint8):
    return box(np.zeros(shape), high, dtype)


def by_channel(policy):
    """With one mean and scale for each channel of the picture, as training gives."""
    picture, moments = policy.step.picture, [each.copy() for each in policy.normaliser[:2]]
    rows = picture.planes(np.arange(policy.step.features)[:, None])[..., 0]
    for each in moments:
        each[rows] = each[rows[:, :1, :1]]
    return replace(policy, normaliser=policy.normaliser._replace(mean=moments[0], scale=moments[1]))


CAMERA = parts("Dict", a=ps.Space.discrete(3), b=SENSORS, camera=screen(9, 7, 2), d=MOTORS)
NETWORKS = {
    "gru": built(SENSORS, MOTORS, memory=5),
    "gru_and_steps": built(SPACES["uneven"], MIXED, ps.Curve(3), memory=4, history=2),
    "channels_last": by_channel(built(screen(11, 9, 3), MOTORS, convolutions=TWO_LAYERS)),
    "channels_first": built(screen(2, 9, 8), SPACES["uneven"], convolutions=TWO_LAYERS),
    "frames": by_channel(built(screen(2, 8, 7, 3), MOTORS, convolutions=((5, 4, 4),))),
    "bits": built(screen(1, 6, high=1, dtype=bool), MOTORS, convolutions=((2, 1, 2),)),
    "masked": built(SENSORS, SPACES["from_minus_one"], masked=True),
    "masked_steps": built(SENSORS, MIXED, masked=True, history=1),
    "squashed": built(SENSORS, MOTORS, squashed=True, activation="relu"),
    "squashed_steps": built(
        SENSORS, parts("Tuple", SPACES["scalar"], MOTORS), squashed=True, history=2
    ),
    "everything": by_channel(
        built(CAMERA, MIXED, convolutions=((3, 3, 2),), memory=4, masked=True)
    ),
}


def further_inputs(policy, steps, count):
    """By the name under which `act` takes it, each input as flat values (steps, width, count)."""
    rng, inputs = np.random.default_rng(1), {}
    if policy.masked:
        draws = [rng.random((steps, n, count)) for n in policy.decoder.distribution.discrete_sizes]
        masks = [(each > 0.6) | (each == each.max(axis=1, keepdims=True)) for each in draws]
        inputs["mask"] = np.concatenate(masks, axis=1)
    return inputs


def acted(policy, observations, **further):
    """The flat actions (steps, width, count) that `act` gives in those episodes."""
    controller, actions = policy.start(), []
    for step, columns in enumerate(observations):
        given = {name: values[step].T for name, values in further.items()}
        action = controller.act(policy.observation_space.unflatten(columns), **given)
        actions.append(policy.action_space.columns(action)[0])
    return np.array(actions)
