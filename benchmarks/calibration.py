"""The tables on calibrating in docs/results.md.

    python benchmarks/calibration.py [ROW ...] [--policies DIR] [--seeds N]

Each case is appended to results/calibration.jsonl when it ends, and is not run again, so a run can
be interrupted. Times are CPU seconds on one core. The row `sysid` needs `mujoco[sysid]`, and
`black-box` needs gym-electric-motor.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import simulators

import polyspan as ps

RESULTS = Path(__file__).parent / "results" / "calibration.jsonl"
TASKS = ("CartPole-v1", "Acrobot-v1", "Pendulum-v1", "HalfCheetah-v5")
NOISE = 0.05  # of each signal's spread
WIDE = ps.Range(0.05, 20)
policies = Path("runs/calibration-policies")


def policy_file(env):
    path = policies / f"{env.split('-')[0]}.safetensors"
    if not path.exists():
        ps.train(env, method="single", progress=False).save(path)
    return path


@cache
def policy(env):
    return ps.load(policy_file(env))


def with_noise(logs, seed):
    rng, spread = np.random.default_rng(seed), np.vstack([r.observations for r in logs]).std(axis=0)
    noise = [NOISE * spread * rng.standard_normal(r.observations.shape) for r in logs]
    return [replace(r, observations=r.observations + n) for r, n in zip(logs, noise, strict=True)]


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def variants():
    for env in TASKS:
        for name, variant in ps.task(env).family.variants.items():
            yield env, name, *next(iter(variant.factors.items()))


def default_case(env, variant, seed):
    real = ps.task(env, variant=variant)
    fit, seconds = timed(ps.calibrate, env, ps.record(policy(env), real, seed=seed))
    true, fitted = (
        ps.evaluate(policy(env), each, episodes=10).returns for each in (real, fit.task)
    )
    noise = 2 * np.sqrt((np.var(true, ddof=1) + np.var(fitted, ddof=1)) / 10)
    right = abs(np.mean(fitted) - np.mean(true)) <= max(0.1 * abs(np.mean(true)), noise)
    return {"verdict": fit.verdict, "right": bool(right), "moved": fit.moved, "seconds": seconds}


def named_case(env, factor, truth, noisy, seed):
    logs = ps.record(policy(env), ps.task(env, **{factor: truth}), seed=seed)
    logs = with_noise(logs, seed) if noisy else logs
    fit, seconds = timed(ps.calibrate, ps.task(env, **{factor: WIDE}), logs)
    found = {"value": fit.values[factor], "interval": fit.intervals[factor], "truth": truth}
    return found | {"verdict": fit.verdict, "steps": fit.steps, "seconds": seconds}


def interval_case(env, factor, truth, seed):
    """The same episode each time, with other noise, so that the fits' spread has one size."""
    logs = with_noise(ps.record(policy(env), ps.task(env, **{factor: truth}), seed=1), seed)
    fit = ps.calibrate(ps.task(env, **{factor: WIDE}), logs, seed=seed)
    return {"value": fit.values[factor], "interval": fit.intervals[factor], "truth": truth}


# The true values, the delay, the sensors' noise, and a proportional controller.
BLACK_BOXES = {
    "tank": ({"leak": 0.2, "lag": 0.7}, 2, 0.01, lambda o: [40 + 100 * (o[1] - o[0])]),
    "reacher": (
        {"armature": 1.6, "gear": 0.75},
        2,
        0.01,
        lambda o: 0.3 * (np.array([o[4], o[5]]) * 5 - o[2:4]) - 0.03 * o[6:8],
    ),
    "motor": (
        {"resistance": 1.5, "inductance": 0.7},
        2,
        0.002,
        lambda o: [0.3 + 6 * (abs(o[1][0]) - o[0][2])],
    ),
}


def controlled(task, controller, seed):
    env, ended = task.make(), False
    observations, actions, rewards = [env.reset(seed=seed)[0]], [], []
    while not ended:
        space = env.action_space
        actions.append(np.clip(controller(observations[-1]), space.low, space.high))
        observation, reward, terminated, truncated, _ = env.step(actions[-1])
        observations.append(observation)
        rewards.append(reward)
        ended = terminated or truncated
    env.close()
    return ps.Recording(observations, actions, rewards)


def black_box_case(name, seed):
    truth, delay, noise, controller = BLACK_BOXES[name]
    real = simulators.UNKNOWN[name].at(truth | {"delay": delay, "noise": noise})
    logs = [controlled(real, controller, 3 * seed + episode) for episode in range(3)]
    fit, seconds = timed(partial(ps.calibrate, seed=seed), simulators.UNKNOWN[name], logs)
    errors = {key: fit.values[key] / value - 1 for key, value in truth.items()}
    covered = [
        fit.intervals[key][0] <= value <= fit.intervals[key][1] for key, value in truth.items()
    ]
    found = {"errors": errors, "covered": covered, "delay": fit.delay == delay}
    return found | {"verdict": fit.verdict, "seconds": seconds}


def sysid_case(kind, seed):
    from contestants import mujoco_sysid as peer

    env, truth = "HalfCheetah-v5", {"gravity": 0.8, "friction": 0.7, "damping": 1.5}
    real = ps.task(env, **truth, **{"thigh": 1.3} if kind == "mis-modelled" else {})
    log, unseen = ps.record(policy(env), real, episodes=2, seed=seed)
    log = with_noise([log], seed)[0] if kind == "noisy" else log
    unknown = ps.task(env, **dict.fromkeys(truth, WIDE))
    ps.calibrate  # noqa: B018  (imports are not timed, for either)
    fit, seconds = timed(ps.calibrate, unknown, log)
    found = {"polyspan": (held_out_error(env, fit.values, unseen), seconds)}
    for setting in peer.SETTINGS:
        values, seconds = timed(peer.fit, log, truth.keys(), *setting)
        found[" ".join(map(str, setting))] = held_out_error(env, values, unseen), seconds
    return found


def held_out_error(env, values, log, steps=3):
    """Of predictions from the true states of another, clean episode, as a share of the spread."""
    family, rows = ps.task(env).family, np.arange(0, len(log) - steps, steps)
    ahead = rows + np.arange(steps)[:, None]
    systems = {name: np.array([value]) for name, value in values.items()}
    states = family.state_of(log.observations[rows].T)
    predicted = family.replay(systems, states, log.actions[ahead].mT).observations[0].mT
    errors = (predicted - log.observations[ahead + 1]) / log.observations.std(axis=0)
    return float(np.sqrt(np.square(errors).mean()))


def process_case(episodes, noisy):
    """The CPU seconds of the whole command."""
    env = "HalfCheetah-v5"
    logs = ps.record(policy(env), ps.task(env, gravity=0.8, foot=1.1), episodes=episodes)
    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/{number}.csv" for number in range(episodes)]
        for log, file in zip(with_noise(logs, 0) if noisy else logs, files, strict=True):
            log.save(file)
        return command_seconds("calibrate", env, *files, "--out", f"{folder}/fit")


def training_case():
    with tempfile.TemporaryDirectory() as folder:
        return command_seconds("train", "HalfCheetah-v5", "--out", f"{folder}/run")


def command_seconds(*arguments):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = Path(sys.executable).with_name("polyspan")
    subprocess.run([command, *arguments], check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {"seconds": after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime}


INTERVALS = (
    ("CartPole-v1", "pole_length", 2.0),
    ("Acrobot-v1", "link_mass", 1.5),
    ("Pendulum-v1", "mass", 1.5),
    ("HalfCheetah-v5", "gravity", 0.75),
)


def cases(row, seeds):
    """Each is a function and its arguments. `seeds` caps the row's own number of seeds."""

    def some(count):
        return range(min(count, seeds or count))

    if row == "default":
        return [(default_case, env, name, s) for s in some(3) for env, name, _, _ in variants()]
    if row == "named":
        changes = [(env, factor, truth) for env, _, factor, truth in variants()]
        return [(named_case, *c, noisy, s) for s in some(3) for noisy in (0, 1) for c in changes]
    if row == "intervals":
        return [(interval_case, *change, seed) for change in INTERVALS for seed in some(100)]
    if row == "black-box":
        return [(black_box_case, name, seed) for seed in some(5) for name in BLACK_BOXES]
    if row == "sysid":
        return [(sysid_case, k, s) for s in some(3) for k in ("clean", "noisy", "mis-modelled")]
    if row == "process":
        return [(process_case, episodes, noisy) for noisy in (0, 1) for episodes in (1, 10)]
    return [(training_case,)]


def show(row, results):
    """`results` maps each case's arguments to what it found."""
    groups = {}
    for arguments, found in results.items():
        key = (
            (arguments[0], arguments[3]) if row == "named" else arguments[: 1 + (row == "process")]
        )
        groups.setdefault(key, []).append(found)
    for key, each in groups.items():
        column = {name: [found[name] for found in each] for name in each[0]}
        text = SUMMARIES.get(row, lambda _: "")(column)
        seconds = f"; median {np.median(column['seconds']):.1f} s" if "seconds" in column else ""
        print(f"{row} {' '.join(map(str, key))} ({len(each)} cases): {text}{seconds}")


def _default(column):
    good, right = np.array(column["verdict"]) == "good", np.array(column["right"])
    return f"good and right {sum(good & right)}, good but wrong {sum(good & ~right)}"


def _named(column):
    errors = np.abs(np.divide(column["value"], column["truth"]) - 1)
    counts = f"within 2% {sum(errors <= 0.02)}, within 10% {sum(errors <= 0.1)}"
    return f"{counts}, median {np.median(errors):.2%}, worst {errors.max():.2%}, {_covered(column)}"


def _covered(column):
    low, high = np.transpose(column["interval"])
    return f"covered {sum((low <= column['truth']) & (column['truth'] <= high))}"


def _intervals(column):
    implied = 2 * 1.96 * np.std(column["value"], ddof=1)
    return f"{_covered(column)}, {np.diff(column['interval']).mean() / implied:.2f} times as wide"


def _black_box(column):
    worst = {k: f"{max(abs(e[k]) for e in column['errors']):.1%}" for k in column["errors"][0]}
    counts = f"exact delay {sum(column['delay'])}, good {column['verdict'].count('good')}"
    return f"worst errors {worst}, {counts}, covered {np.mean(column['covered']):.0%}"


def _sysid(column):
    means = {name: np.mean(each, axis=0) for name, each in column.items()}
    return "".join(f"\n    {name}: error {e:.3g} in {s:.1f} s" for name, (e, s) in means.items())


SUMMARIES = {
    "default": _default,
    "named": _named,
    "intervals": _intervals,
    "black-box": _black_box,
    "sysid": _sysid,
}
ROWS = (*SUMMARIES, "process", "training")


def main():
    global policies
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--policies", type=Path, default=policies, help="trained there if missing")
    parser.add_argument("--seeds", type=int, help="at most this many for each case")
    parser.add_argument("--only", default="", help="run only the cases that hold this text")
    parser.add_argument("--results", type=Path, default=RESULTS)
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row {min(unknown)}")
    policies, path = options.policies, options.results
    lines = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
    done = {(line["row"], tuple(line["case"])): line["found"] for line in lines}
    for row in options.rows or ROWS:
        for function, *case in cases(row, options.seeds):
            if (row, tuple(case)) not in done and options.only in str(case):
                done[row, tuple(case)] = found = function(*case)
                with path.open("a") as file:
                    print(json.dumps({"row": row, "case": case, "found": found}), file=file)
        show(row, {case: found for (name, case), found in done.items() if name == row})


if __name__ == "__main__":
    main()
