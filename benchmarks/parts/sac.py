"""SAC beside SBX and RLtools, on equal networks, batch sizes and updates a step."""

import itertools
from statistics import fmean

from parts.compiled import limit
from parts.harness import CORES, contestant, head, row
from parts.rates import race, setup

# These are our defaults for the two tasks. `steps` is the length of our first try.
PENDULUM = {"env": "Pendulum-v1", "widths": [64, 64], "batch_size": 256, "updates_per_step": 1}
PENDULUM |= {"num_envs": 4, "rollout_steps": 16, "steps": 4096}
CHEETAH = PENDULUM | {"env": "HalfCheetah-v5", "widths": [256, 256], "batch_size": 128}
CHEETAH |= {"updates_per_step": 0.5, "steps": 1024}
CHEETAH_OBSERVATIONS, CHEETAH_ACTIONS = 17, 6


def rates():
    head(
        "SAC, steps a second",
        "polyspan",
        "SBX at its fastest",
        "RLtools at its fastest",
        "Share of the limit",
    )
    own, *others = race([setup("ours_sac", PENDULUM)], sbx(PENDULUM), rltools(PENDULUM))
    row("Pendulum, 64×64", f"{own.rate:,.0f}", *(cell(own, peer) for peer in others), "")
    own, peer = race([setup("ours_sac", CHEETAH)], sbx(CHEETAH))
    share = own.rate * operations(CHEETAH, CHEETAH_OBSERVATIONS, CHEETAH_ACTIONS) / limit()
    row("HalfCheetah, 256×256", f"{own.rate:,.0f}", cell(own, peer), "", f"{share:.0%}")


def pendulum_returns():
    head("SAC on Pendulum, 10,000 steps", "Mean return", "Each seed")
    work = PENDULUM | {"steps": 10_000, "seeds": [0, 1, 2], "episodes": 50}
    show("polyspan", contestant("ours_sac", **work))
    show("SBX", contestant("sac_sbx", **work))
    show("RLtools", contestant("sac_rltools", **work, blas="OpenBLAS", threads=1))


def cheetah_returns():
    head("SAC on HalfCheetah, 150,000 steps", "Mean return", "Each seed")
    work = CHEETAH | {"steps": 150_000, "seeds": [0, 1], "episodes": 10}
    show("polyspan", contestant("ours_sac", **work))


def cell(ours, peer):
    return f"{peer.rate:,.0f} ({ours.rate / peer.rate:.2f}x), {peer.setup}"


def show(name, returns):
    row(name, f"{fmean(returns):,.0f}", "; ".join(f"{each:,.0f}" for each in returns))


def sbx(work):
    """It too makes the updates of a whole rollout in one program, which is its fastest way."""
    return [setup("sac_sbx", work, "one core", core=0), setup("sac_sbx", work, "all cores")]


def rltools(work):
    pairs = itertools.product(("OpenBLAS", "MKL"), sorted({1, CORES}))
    return [
        setup("sac_rltools", work, f"{blas}×{threads}", **work, blas=blas, threads=threads)
        for blas, threads in pairs
    ]


def operations(work, observations, actions):
    """Those of the matrix products for one step of the environment."""
    first, last = work["widths"][0], work["widths"][-1]
    hidden = sum(a * b for a, b in itertools.pairwise(work["widths"]))
    actor = observations * first + hidden + last * 2 * actions
    critic = (observations + actions) * first + hidden + last
    targets = actor + 2 * critic
    # A backward pass costs twice the forward one, less the gradient of inputs that are data.
    critics_update = 2 * (3 * critic - (observations + actions) * first)
    actors_update = 3 * actor - observations * first + 2 * (2 * critic - observations * first)
    weights = targets + critics_update + actors_update
    return 2 * weights * work["batch_size"] * work["updates_per_step"]
