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
# Starting workers takes half a second, which only a longer run earns back.
LONG_RUNS = {
    "A factory of Pendulum-v1": 2**20,
    "The same, 1,024 environments × 16 steps": 2**21,
    "LunarLander-v3": 2**19,
}


def long_run(label, work):
    """A contestant that trains for more steps, if this row has one."""
    return [ours(work | {"steps": LONG_RUNS[label]})] if label in LONG_RUNS else []


def beside_rltools():
    head("Environment", "polyspan", "RLtools")
    label = "A factory of Pendulum-v1"
    short, long, peer = race(ours(PENDULUM), *long_run(label, PENDULUM), peers.rltools(PENDULUM))
    row(label, k(short.rate), peers.cell(short, peer))
    row(f"... for {LONG_RUNS[label]:,} steps", k(long.rate), peers.cell(long, peer))


def beside_baselines():
    head("Environment", "polyspan", "SB3", "SBX", "Bare stepping")
    for label, work in ROWS.items():
        floors = [[setup("floor_stepping", work)]] if work["env"].endswith("-v5") else []
        longer = long_run(label, work)
        own, sb3, sbx, *rest = race(ours(work), peers.sb3(work), peers.sbx(work), *longer, *floors)
        bare = rest[len(longer) :]
        floor = "".join(f"{k(each.rate)} (we reach {own.rate / each.rate:.0%})" for each in bare)
        row(label, k(own.rate), peers.cell(own, sb3), peers.cell(own, sbx), floor)
        for long in rest[: len(longer)]:
            cells = peers.cell(long, sb3), peers.cell(long, sbx)
            row(f"... for {LONG_RUNS[label]:,} steps", k(long.rate), *cells, "")
