"""A policy with each kind of network, and the inputs that some take beside the observation."""

from dataclasses import replace

import numpy as np
from policies import SPACES, box, built, episodes, parts

import polyspan as ps
from polyspan.policy.residual import Residual, Sample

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


def residual(observed, actions, bound, gain=1, **options):
    """With a large `gain`, the correction is nearly always at its bound."""
    bound = np.reshape(bound, (-1, 1)).astype(float)
    sample = Sample(np.zeros((1, observed.width)), np.zeros((1, actions.width)))
    mode = Residual(bound, False, sample)
    policy = built(mode.input_space(observed, actions), mode.correction_space, **options)
    *hidden, last = policy.actor.layers
    actor = policy.actor._replace(layers=(*hidden, last._replace(weight=gain * last.weight)))
    return replace(
        policy, actor=actor, observation_space=observed, action_space=actions, residual=mode
    )


VALVES = parts("Dict", a=SPACES["tenths"], b=SPACES["half_open"], c=box(-3, 3))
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
    "residual": residual(SENSORS, MOTORS, [0.3, 7.1], gain=30),
    "residual_steps": residual(SPACES["uneven"], VALVES, [0.01, 0, 0.1, 1, 9], history=2),
    "residual_camera": residual(
        CAMERA, MOTORS, [1, 1], convolutions=((3, 3, 2),), memory=3, squashed=True
    ),
}


def further_inputs(policy, steps, count):
    """By the name under which `act` takes it, each input as flat values (steps, width, count)."""
    rng, inputs = np.random.default_rng(1), {}
    if policy.masked:
        draws = [rng.random((steps, n, count)) for n in policy.decoder.distribution.discrete_sizes]
        masks = [(each > 0.6) | (each == each.max(axis=1, keepdims=True)) for each in draws]
        inputs["mask"] = np.concatenate(masks, axis=1)
    if policy.residual:  # some of them are outside the action's bounds
        actions = 1.3 * episodes(policy.action_space, steps, count)[::-1]
        inputs["controller_action"] = actions.astype(np.float32).astype(float)
    return inputs


def assert_within_the_bound(policy, found, controller_action):
    """Exactly: differences of float32 numbers of these sizes are not rounded in float64."""
    corrections = np.abs(found - controller_action.clip(*policy.action_space.bounds))
    assert (corrections <= policy.residual.bound).all()
    assert (corrections > 0.9999 * policy.residual.bound).mean() > 0.5


def acted(policy, observations, **further):
    """The flat actions (steps, width, count) that `act` gives in those episodes."""
    controller, actions = policy.start(), []
    for step, columns in enumerate(observations):
        given = {name: values[step].T for name, values in further.items()}
        if policy.residual:
            given["controller_action"] = policy.action_space.unflatten(given["controller_action"].T)
        action = controller.act(policy.observation_space.unflatten(columns), **given)
        actions.append(policy.action_space.columns(action)[0])
    return np.array(actions)
