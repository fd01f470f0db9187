"""The algorithms. Each is its settings and one loss."""

from polyspan.settings import Registry
from polyspan.training.algorithms.a2c import A2C
from polyspan.training.algorithms.base import Algorithm
from polyspan.training.algorithms.ppo import PPO
from polyspan.training.algorithms.ppo_kl import PPOKL
from polyspan.training.algorithms.reinforce import Reinforce
from polyspan.training.algorithms.sac import SAC

ALGORITHMS: Registry[Algorithm] = Registry(
    "algorithm",
    Algorithm,
    {"reinforce": Reinforce, "a2c": A2C, "ppo": PPO, "ppo-kl": PPOKL, "sac": SAC},
)
