"""Steps a second on environments that are stepped on the host."""

from parts.harness import PPO, contestant, head, k, on_every_core, row

CARTPOLE = {"env": "CartPole-v1", "factory": True, "steps": 2**14}
ROWS = {
    "A factory of CartPole-v1": CARTPOLE,
    "The same, 1 environment": CARTPOLE | {"lanes": 1, "steps": 2**12},
    "The same, 1,024 environments × 16 steps": CARTPOLE | {"lanes": 1024, "rollout": 16},
    "The same, 2,000 observations": CARTPOLE | {"features": 2000, "steps": 2**13},
    "LunarLander-v3": {"env": "LunarLander-v3", "steps": 2**14},
    "HalfCheetah-v5": {"env": "HalfCheetah-v5", "steps": 2**14},
    "Ant-v5": {"env": "Ant-v5", "steps": 2**13},
}


def rates():
    head("Environment", "polyspan", "SB3", "SBX", "Against the faster", "Bare stepping")
    for label, change in ROWS.items():
        work = PPO | change
        # More steps, since our start-up is timed and the peers' is not.
        longer = work | {"steps": 8 * work["steps"]}
        [ours] = contestant("ours", **longer, runs=[{"method": "single"}])
        peers = [
            max(contestant("with_baselines", **work, library=library)) for library in ("sb3", "sbx")
        ]
        bare = floor(work | {"steps": 4 * work["steps"]})
        ratio = f"{ours / max(peers):.1f}x"
        row(label, k(ours), *map(k, peers), ratio, f"{k(bare)} (we reach {ours / bare:.0%})")


def floor(work):
    """MuJoCo's batch has threads of its own, and one instance can use only one core."""
    if work["env"].endswith("-v5") or work["lanes"] == 1:
        return contestant("floor_stepping", **work)
    return sum(on_every_core("floor_stepping", **work))
