"""What SAC cannot train, so that it is refused before any step is taken."""

from polyspan.errors import InputError
from polyspan.policy.picture import default_convolutions
from polyspan.policy.spaces import Space
from polyspan.training.algorithms.sac import SAC
from polyspan.training.methods import METHODS, Method
from polyspan.training.methods.skills import Skilled
from polyspan.training.networks import MLP


def check_supported(algo: SAC, method: Method, network: MLP, observation_space: Space) -> None:
    if network.memory != "none":
        raise InputError(
            "sac replays single steps, so it cannot train a GRU; use network.history, or ppo"
        )
    if network.convolutions or default_convolutions(observation_space):
        raise InputError(
            "sac has no convolutions, so it cannot learn from pictures; use ppo, or flatten a "
            "small picture with Gymnasium's FlattenObservation"
        )
    name, has_bonus = METHODS.name(method), type(method).bonus is not Method.bonus
    if method.separate_critics or isinstance(method, Skilled) or has_bonus:
        raise InputError(
            f"{name} needs each member to learn from its own episodes, and sac replays everyone's; "
            "use ppo, or one of the methods single, span, lop, cop and bop"
        )
    if algo.batch_size % (groups := method.groups(algo.num_envs) or 1):
        raise InputError(f"batch_size must be a multiple of the {groups} groups of {name}")
