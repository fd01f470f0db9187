"""Steps a second on environments that are stepped on the host."""

from parts import peers
from parts.harness import PPO, head, k, row
from parts.rates import ours, race, setup

# `steps` is the least that we train for, since opening environments and workers is on our clock.
CARTPOLE = PPO | {"env": "CartPole-v1", "factory": True, "steps": 2**17}
PENDULUM = CARTPOLE | {"env": "Pendulum-v1", "steps": 2**16}
ROWS = {
    "HalfCheetah-v5": PPO | {"env": "HalfCheetah-v5", "steps": 2**17},
    "A factory of CartPole-v1": CARTPOLE,
    "The same, 1 environment": CARTPOLE | {"num_envs": 1, "steps": 2**14},
    "The same, 1,024 environments × 16 steps": CARTPOLE | {"num_envs": 1024, "rollout_steps": 16},
    "The same, 2,000 observations": CARTPOLE | {"features": 2000, "steps": 2**14},
    "LunarLander-v3": PPO | {"env": "LunarLander-v3", "steps": 2**16},
    "Ant-v5": PPO | {"env": "Ant-v5", "steps": 2**14},
}


def beside_rltools():
    head("Environment", "polyspan", "RLtools")
    own, peer = race(ours(PENDULUM), peers.rltools(PENDULUM))
    row("A factory of Pendulum-v1", k(own.rate), peers.cell(own, peer))


def beside_baselines():
    head("Environment", "polyspan", "SB3", "SBX", "Bare stepping")
    for label, work in ROWS.items():
        floors = [[setup("floor_stepping", work)]] if work["env"].endswith("-v5") else []
        own, sb3, sbx, *bare = race(ours(work), peers.sb3(work), peers.sbx(work), *floors)
        floor = "".join(f"{k(each.rate)} (we reach {own.rate / each.rate:.0%})" for each in bare)
        row(label, k(own.rate), peers.cell(own, sb3), peers.cell(own, sbx), floor)
