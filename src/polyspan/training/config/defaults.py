"""Settings that are tuned for the built-in tasks, and the named presets.

All were chosen on the stock tasks. Other environments get those of `rules.py`.
"""

from typing import Any

Table = dict[str, Any]

STEPS = 1_000_000

# Algorithms that need a budget and a network of their own, on any environment. A task's general
# "steps" and "network" do not hold for them, but those in its table for the algorithm do.
OFF_POLICY: dict[str, Table] = {
    "sac": {
        "steps": 100_000,
        "network": {"actor": (256, 256), "critic": (256, 256), "activation": "relu", "log_std": 0},
    },
}

_USUAL: Table = {"gamma": 0.99, "gae_lambda": 0.95}
_LOCOMOTION: Table = {
    "steps": 2_000_000,
    "network": {"critic": (128, 128), "log_std": -0.7},
    "all": _USUAL,
    "proximal": {"num_envs": 64, "rollout_steps": 64, "epochs": 5, "minibatches": 8},
    "sac": {"steps": 150_000, "batch_size": 128, "updates_per_step": 0.5, "warm_up": 4000},
}

# "all" holds for every built-in algorithm that has the setting, "proximal" for `ppo` and `ppo-kl`,
# and an algorithm's name for it alone.
TASKS: dict[str, Table] = {
    "CartPole-v1": {
        "steps": 300_000,
        "all": _USUAL,
        "reinforce": {"num_envs": 8, "steps": 1_000_000},
    },
    "Acrobot-v1": {"steps": 500_000, "all": _USUAL},
    "Pendulum-v1": {
        "steps": 600_000,
        "all": {"gamma": 0.98, "gae_lambda": 0.9},
        "a2c": {"gamma": 0.95, "gae_lambda": 0.95},
        "reinforce": {"gamma": 0.95, "num_envs": 8, "learning_rate": 0.01, "steps": 2_000_000},
        "sac": {"steps": 20_000, "network": {"actor": (64, 64), "critic": (64, 64)}},
    },
    "HalfCheetah-v5": {
        **_LOCOMOTION,
        "all": {"gamma": 0.97, "gae_lambda": 0.85, "entropy_bonus": 0.005},
        "proximal": _LOCOMOTION["proximal"] | {"epochs": 8},
    },
    "Ant-v5": {
        **_LOCOMOTION,
        "network": _LOCOMOTION["network"] | {"log_std": -1.2},
        "all": {"gamma": 0.98, "gae_lambda": 0.9, "learning_rate": 5e-4},
    },
    "Hopper-v5": _LOCOMOTION,
    "Walker2d-v5": _LOCOMOTION,
    "Maze-v0": {"steps": 300_000, "all": _USUAL},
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
