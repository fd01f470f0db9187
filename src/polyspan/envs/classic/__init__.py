"""Gymnasium's classic control tasks, as equations that NumPy and JAX both run."""

from polyspan.envs.classic.acrobot import Acrobot
from polyspan.envs.classic.cartpole import CartPole
from polyspan.envs.classic.pendulum import Pendulum

FAMILIES = (CartPole(), Acrobot(), Pendulum())
