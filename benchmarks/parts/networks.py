"""Memory, masks and pictures beside Stable-Baselines3. Both sides need popgym and minatar."""

from parts import peers
from parts.harness import PPO, contestant, head, k, row, scaled
from parts.rates import ours, race

HOSTED = PPO | {"factory": True, "steps": 2**14}
MEMORY = HOSTED | {"network": {"memory": "gru", "memory_size": 64}}
PICTURE = HOSTED | {"network": {"convolutions": [[16, 3, 1]]}}
ROWS = {  # the work, the peer, and the steps after which the return is measured
    "Position-only CartPole": (
        MEMORY | {"env": "popgym-PositionOnlyCartPoleEasy-v0"},
        "RecurrentPPO",
        300_000,
    ),
    "RepeatFirst": (MEMORY | {"env": "popgym-RepeatFirstEasy-v0"}, "RecurrentPPO", 300_000),
    "Taxi": (HOSTED | {"env": "Taxi-v4"}, "MaskablePPO", 300_000),
    "Breakout": (PICTURE | {"env": "MinAtar/Breakout-v1"}, "SB3", 300_000),
}
SEEDS = 3
# At equal numbers of updates, the peer's own learning rate would be the smaller.
PEER_SETTINGS = {
    "its own learning rate": {},
    "our learning rate and entropy bonus": {"learning_rate": 1e-3, "ent_coef": 0.01},
}


def rates():
    head("Environment", "polyspan", "Peer", "Its steps a second")
    for label, (work, peer, _) in ROWS.items():
        own, theirs = race(ours(work), peers.sb3(work, peer))
        row(label, k(own.rate), peer, peers.cell(own, theirs))


def returns():
    """The peer trains only on the picture task, on one seed."""
    head("Environment", "Steps", "Library", "Mean return of each seed", "Masked actions taken")
    for label, (work, peer, steps) in ROWS.items():
        work = work | {"steps": scaled(steps)}
        runs = {"polyspan": [contestant("ours_returns", **work, seed=n) for n in range(SEEDS)]}
        for name, settings in PEER_SETTINGS.items() if peer == "SB3" else ():
            found = contestant("returns_baselines", **work, library=peer, settings=settings)
            runs[f"{peer}, {name}"] = [found]
        for name, each in runs.items():
            means = ", ".join(f"{run['return']:.2f}" for run in each)
            row(label, f"{work['steps']:,}", name, means, sum(r["masked_actions"] for r in each))
