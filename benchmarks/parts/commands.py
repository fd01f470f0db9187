"""Whole commands, and the same calls from a Python that is already running."""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

from parts.harness import CORES, OPTIONS, command, head, output, row, scaled, timed

CALL = """
import time, polyspan as ps
policy = ps.load({run!r})
for _ in range(2):
    start = time.perf_counter()
    {call}
print(time.perf_counter() - start)
"""
USES = {  # a label, the command's words and the call
    "adapt": ("adapt {run} --score 0", "ps.adapt(policy, {env!r})"),
    "evaluate": ("evaluate {run}", "ps.evaluate(policy, {env!r})"),
    "evaluate, {many:,} episodes": (
        "evaluate {run} --episodes {many}",
        "ps.evaluate(policy, {env!r}, episodes={many})",
    ),
    "export": ("export {run} --out {run}.onnx", "ps.export(policy, {run!r} + '.onnx')"),
}
STUDY = "study CartPole-v1 --methods single span --seeds 2"
SUBJECTS = {  # how each policy is made, and what many episodes are for it
    "Pendulum-v1": ("", 10_000),
    "HalfCheetah-v5": ("--set network.actor=[512,512,512] method.anchors=16", 100),
}


def study():
    """The trainings' seconds are those that the study itself stores, compiling included."""
    head("Seconds, nothing cached", "Study", "Its trainings, added up", f"On {CORES} cores")
    fewer = () if OPTIONS.scale == 1 else ("--steps", scaled(300_000))
    rounds = []
    for _ in range(OPTIONS.rounds):
        with tempfile.TemporaryDirectory() as folder:
            whole = command(f"{folder}/cache", *STUDY.split(), *fewer, "--out", f"{folder}/out")
            jobs = [json.loads(p.read_bytes()) for p in Path(folder).glob("out/results/*.json")]
        each = [job["result"]["seconds"] for job in jobs if job["job"].startswith("train:")]
        rounds.append((whole, sum(each), sum(each) / min(CORES, len(each))))
    whole, *trainings = map(median, zip(*rounds, strict=True))
    row(f"`{STUDY}`", f"{whole:.1f}", *(f"{x:.1f} ({whole / x:.2f}x)" for x in trainings))


def times():
    with tempfile.TemporaryDirectory() as folder:
        head("Whole process, seconds", "Nothing cached", "Cached")
        for words in (
            *(f"train {env}" for env in ("CartPole-v1", "Acrobot-v1", "Pendulum-v1")),
            "train Pendulum-v1 --method single",
            "train HalfCheetah-v5 --steps 100000",
            STUDY,
        ):
            cache, out = f"{folder}/cache", f"{folder}/out"
            shutil.rmtree(cache, ignore_errors=True)
            seconds = []
            for _ in range(2):
                shutil.rmtree(out, ignore_errors=True)
                seconds.append(command(cache, *words.split(), "--out", out))
            row(f"`{words}`", *(f"{each:.1f}" for each in seconds))
        report = command(cache, *STUDY.split(), "--out", out)
        row("That study again: the report alone", "", f"{report:.1f}")
        imports, _ = timed(output, sys.executable, "-c", "import jax; jax.devices()")
        row("Floor: starting JAX", "", f"{imports:.1f}")
        uses(folder)


def uses(folder):
    head("Seconds", "Command", "Python call")
    for env, (options, many) in SUBJECTS.items():
        names = {"env": env, "run": f"{folder}/{env}", "many": many}
        command(folder, "train", env, "--steps", 4096, "--out", names["run"], *options.split())
        for label, (words, call) in USES.items():
            typed = command(folder, *(word.format(**names) for word in words.split()))
            script = CALL.format(call=call.format(**names), **names)
            called = float(output(sys.executable, "-c", script))
            row(f"{env}: {label.format(**names)}", f"{typed:.2f}", f"{called:.3f}")
    floor, _ = timed(output, sys.executable, "-c", "import numpy")
    row("Floor: importing NumPy", f"{floor:.2f}", "")
