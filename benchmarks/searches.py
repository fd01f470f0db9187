"""How often the default search chooses a worse member, and how much of a clear gain it gets.

    python benchmarks/searches.py FOLDER [--tuning] [--seeds N] [--searches N]

It trains `span` policies on five tasks, and runs each member that a search asks for from many
starts of each changed system. Searches are then replayed on that table of returns, and judged on
the starts that they did not use. FOLDER keeps the policies and the tables for the next run.
Tune the search on the policies and changes of `--tuning`, and measure it on the default ones.
"""

import argparse
import hashlib
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

import polyspan as ps

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
from tank import Tank

TRIALS = (2, 3, 5, 10)
HARM = 0.05  # a choice does harm if it is worse than the unadapted policy by over this share
CLEAR_LEAD = 2  # in standard deviations of an episode's return


def late(steps, std):
    return {"faults": [ps.DelayedActuators(steps), ps.NoisySensors(std)]}


def weak(gain):
    return {"faults": [ps.WeakActuators(gain)]}


class Setup(NamedTuple):
    env: object
    steps: int | None  # of training
    starts: int
    tuning: list[dict]  # each is the arguments of `ps.task` for one changed system
    measuring: list[dict]


def variants(name):
    return [{"variant": variant} for variant in ps.task(name).family.variants]


TASKS = {
    "CartPole": Setup(
        "CartPole-v1",
        None,
        64,
        [{"force": 0.15}, {"pole_length": 4}, {"cart_mass": 6}, late(2, 0.05), late(1, 0.2)],
        [*variants("CartPole-v1"), late(2, 0.02), late(3, 0.01), {"pole_length": 5}, late(4, 0)],
    ),
    "Acrobot": Setup(
        "Acrobot-v1",
        None,
        64,
        [{"gravity": 1.4}, {"torque": 0.6}, {"link_length": 0.6}, late(1, 0.1)],
        [*variants("Acrobot-v1"), late(2, 0.05)],
    ),
    "Pendulum": Setup(
        "Pendulum-v1",
        None,
        160,
        [{"gravity": 1.5}, {"mass": 2}, {"mass": 0.4}, {"length": 1.3}, late(1, 0.1), late(3, 0)],
        [*variants("Pendulum-v1"), late(2, 0.05), late(1, 0.02), {"gravity": 1.7}, weak(0.4)],
    ),
    "Tank": Setup(
        Tank,
        200_000,
        48,
        [{"kwargs": {"leak": 0.16}}, {"kwargs": {"leak": 0.03}}, {"kwargs": {"lag": 0.85}}],
        [{"kwargs": {"leak": 0.2}}, {"kwargs": {"leak": 0.05}}, weak(0.7), late(2, 0.02)],
    ),
    "Reacher": Setup(
        "Reacher-v5",
        200_000,
        48,
        [late(1, 0.03), late(3, 0.005)],
        [late(2, 0.01), late(1, 0.01)],
    ),
}


class Table:
    """The returns of one policy's members on one system, from the same starts."""

    def __init__(self, policy, system, starts, path):
        self.policy, self.system, self.starts, self.path = policy, system, starts, path
        self.rows = dict(np.load(path)) if path.exists() else {}
        self.members = [policy.point, *policy.domain.spread(21).T]  # among which the best is sought

    def returns(self, point):
        key = (point.round(9) + 0.0).tobytes().hex()
        if key not in self.rows:
            width = self.starts if self.system.family else 12
            member = self.policy.at(point)
            self.rows[key] = ps.evaluate(member, self.system, self.starts, num_envs=width).returns
            np.savez(self.path, **self.rows)
        return self.rows[key]

    def clear_gain(self):
        """The best member's gain if its lead is clear, or else None."""
        unadapted, best = (
            self.returns(self.policy.point),
            max(map(self.returns, self.members), key=np.mean),
        )
        deviation = np.sqrt((unadapted.var() + best.var()) / 2)
        gain = best.mean() - unadapted.mean()
        return gain if gain > 0 and gain >= CLEAR_LEAD * deviation else None

    def replay(self, trials, shared, rng):
        """One search's gain and the unadapted return, both on the starts that it did not use."""
        order = rng.permutation(self.starts)
        search = ps.Search(self.policy, trials, shared_starts=shared)
        while not search.done:
            trial = search.ask()
            start = order[trial.repeat if shared else trial.number]
            search.tell(trial, self.returns(trial.point)[start])
        before, after = (self.returns(p.point)[order[trials:]] for p in (self.policy, search.best))
        return after.mean() - before.mean(), before.mean()


def tables(folder, name, seeds, tuning):
    setup = TASKS[name]
    for seed in range(100 * tuning, 100 * tuning + seeds):
        path = folder / f"{name}-span-{seed}.safetensors"
        if not path.exists():
            steps = {"steps": setup.steps} if setup.steps else {}
            ps.train(setup.env, method="span", seed=seed, progress=False, **steps).save(path)
        policy = ps.load(path)
        for change in setup.tuning if tuning else setup.measuring:
            digest = hashlib.sha256(path.read_bytes() + repr(change).encode()).hexdigest()[:16]
            system = ps.task(setup.env, **change)
            yield Table(policy, system, setup.starts, folder / f"{name}-returns-{digest}.npz")


def row(by_task, trials, shared, searches):
    """The cells of one line. Each task has the same number of searches."""
    rng, harms, means, shares = np.random.default_rng([trials, shared]), [], [], []
    for cases in by_task.values():
        cases = [cases[index % len(cases)] for index in range(searches)]
        gains, before = np.transpose([case.replay(trials, shared, rng) for case in cases])
        harms += list(gains < -HARM * abs(before))
        percent = 100 * gains / abs(before).mean()
        means.append(f"{percent.mean():+.1f} ± {1.96 * percent.std(ddof=1) / searches**0.5:.1f}")
        bests = [case.clear_gain() for case in cases]
        shares += [gain / best for gain, best in zip(gains, bests, strict=True) if best]
    share = f"{np.mean(shares):.0%} of {len(shares)}" if shares else "no case"
    return trials, "shared" if shared else "own", f"{np.mean(harms):.1%}", share, *means


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--seeds", type=int, default=2, help="policies for each task")
    parser.add_argument("--searches", type=int, default=200, help="for each task and line")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ps.SearchWarning)
    by_task = {
        name: [*tables(options.folder, name, options.seeds, options.tuning)] for name in TASKS
    }
    heading = ["K", "Starts", "Over 5% worse", "Share of a clear gain"]
    heading += [f"{name}, mean gain in %" for name in TASKS]
    print("|", " | ".join(heading), "|\n" + "| --- " * len(heading) + "|")
    for shared in (True, False):
        for trials in TRIALS:
            cells = row(by_task, trials, shared, options.searches)
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
