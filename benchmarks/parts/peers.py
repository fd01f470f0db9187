"""The set-ups in which each peer is tried."""

import os

from parts.harness import CORES, against
from parts.rates import setup


def rejax(work):
    pinned = setup("with_rejax", work, "one core", core=0)
    return [pinned, setup("with_rejax", work, "all cores")]


def rltools(work, activation="FAST_TANH"):
    """Its `FAST_TANH` is off by up to 0.024, where our tanh is exact."""
    orders = [
        {"blas": blas, "threads": threads, "activation": activation}
        for blas in ("OpenBLAS", "MKL")
        for threads in sorted({1, CORES})
    ]
    return [
        setup("with_rltools", work | order, "{blas}×{threads}".format(**order), **work, **order)
        for order in orders
    ]


def sb3(work, library="SB3"):
    changes = {"one thread": {}, "all threads": {"threads": CORES}}
    if os.environ["JAX_PLATFORMS"] != "cpu":
        changes["on the CPU"] = {"device": "cpu"}
    return _baselines(work, library, changes)


def sbx(work):
    pinned = setup("with_baselines", _baselines_work(work, "SBX"), "one core", core=0)
    return [pinned, *_baselines(work, "SBX", {"all cores": {}})]


def _baselines(work, library, changes):
    if work["env"] != "CartPole-v1":  # where subprocesses are several times slower
        changes = changes | {"subprocesses": {"subprocesses": True}}
    work = _baselines_work(work, library)
    return [setup("with_baselines", work | change, name) for name, change in changes.items()]


def _baselines_work(work, library):
    device = os.environ["JAX_PLATFORMS"]
    return work | {"library": library, "device": device, "threads": 1, "subprocesses": False}


def cell(ours, peer):
    """The peer's rate, ours as a multiple of it, and the peer's set-up."""
    return f"{against(ours.rate, peer.rate)}, {peer.setup}"
