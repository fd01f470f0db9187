"""Pictures of the classic tasks. Lengths are to scale, and an area stands for a mass."""

from collections.abc import Callable, Mapping

import numpy as np

from polyspan.arrays import Array
from polyspan.envs.classic import acrobot, cartpole, pendulum
from polyspan.pictures import ACCENT, FAINT, STRONG
from polyspan.video.canvas import GREY, INK, Canvas

Scene = Callable[[Array, Mapping[str, Array]], Canvas]


def _cartpole(state: Array, factors: Mapping[str, Array]) -> Canvas:
    position, _, angle, _ = state
    length, end = factors["pole_length"], cartpole.MAX_POSITION
    height = max(3.3, 1.6 * length)
    canvas, hinge = Canvas((0, 0.27 * height), height), np.array([position, 0.0])
    canvas.line((-end, 0), (end, 0), GREY)
    for side in (-end, end):
        canvas.line((side, -0.15), (side, 0.15), GREY)
    cart = np.array([[-2, -1], [2, -1], [2, 1], [-2, 1]]) * 0.12 * factors["cart_mass"] ** 0.5
    canvas.polygon(hinge + cart, STRONG)
    radius = 0.03 * (factors["pole_mass"] / length) ** 0.5
    canvas.rod(hinge, hinge + length * _upward(angle), min(radius, length / 3), ACCENT)
    return canvas


def _pendulum(state: Array, factors: Mapping[str, Array]) -> Canvas:
    length, pivot = factors["length"], np.zeros(2)
    canvas, radius = Canvas(pivot, 2.3 * max(1.5, length)), 0.06 * (factors["mass"] / length) ** 0.5
    canvas.line(pivot, (0, 1.15 * length), FAINT)
    canvas.rod(pivot, length * _upward(-state[0]), radius, ACCENT)
    canvas.rod(pivot, pivot, 0.03, INK)
    return canvas


def _acrobot(state: Array, factors: Mapping[str, Array]) -> Canvas:
    length, shoulder = factors["link_length"], np.zeros(2)
    canvas = Canvas(shoulder, 4.3 * max(1.5, length))
    canvas.line((-2 * length, length), (2 * length, length), GREY)  # the bar to pass
    elbow = shoulder - length * _upward(-state[0])
    hand = elbow - length * _upward(-state[0] - state[1])
    radius = 0.09 * (factors["link_mass"] / length) ** 0.5
    canvas.rod(shoulder, elbow, radius, STRONG)
    canvas.rod(elbow, hand, radius, ACCENT)
    for joint in (shoulder, elbow):
        canvas.rod(joint, joint, 0.04, INK)
    return canvas


def _upward(clockwise: float) -> Array:
    return np.array([np.sin(clockwise), np.cos(clockwise)])


# With the steps that a second shows. Acrobot's own five would stutter.
SCENES: dict[str, tuple[Scene, float]] = {
    cartpole.CartPole.id: (_cartpole, 1 / cartpole.DT),
    pendulum.Pendulum.id: (_pendulum, 1 / pendulum.DT),
    acrobot.Acrobot.id: (_acrobot, 3 / acrobot.DT),
}
