"""Settings that are tuned for the built-in tasks, and the named presets.

All were chosen on the stock tasks. Other environments get the defaults of the settings classes.
"""

from typing import Any

Table = dict[str, Any]

STEPS = 1_000_000

_LOCOMOTION: Table = {
    "steps": 2_000_000,
    "network": {"critic": (128, 128), "log_std": -0.7},
    "proximal": {"num_envs": 64, "rollout_steps": 64, "epochs": 5, "minibatches": 8},
}


def _tuned(base: Table, **proximal: Any) -> Table:
    return base | {"proximal": base.get("proximal", {}) | proximal}


# "proximal" holds for `ppo` and `ppo-kl`; an algorithm's own name holds for it alone.
TASKS: dict[str, Table] = {
    "CartPole-v1": {"steps": 300_000},
    "Acrobot-v1": {"steps": 500_000},
    "Pendulum-v1": _tuned({"steps": 500_000}, gamma=0.95),
    "HalfCheetah-v5": _tuned(_LOCOMOTION, gamma=0.98, gae_lambda=0.92),
    "Ant-v5": _LOCOMOTION,
    "Hopper-v5": _LOCOMOTION,
    "Walker2d-v5": _LOCOMOTION,
    "Maze-v0": {"steps": 300_000},
}

PRESETS: dict[str, Table] = {
    "textbook": {
        "algo": {
            "name": "reinforce",
            "num_envs": 1,
            "learning_rate": 1e-3,
            "gamma": 0.98,
            "summed": True,
            "baseline": False,
            "normalise_advantages": False,
            "anneal": False,
            "entropy_bonus": 0.0,
            "bound_penalty": 0.0,
            "max_grad_norm": 0.0,
        },
        "method": "single",
        "network": {"actor": (128,), "activation": "relu"},
        "episodes": 1000,
        "normalise_observations": False,
        "smoothing": 9,
    },
}
