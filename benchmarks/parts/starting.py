"""How long each command takes on a small job, here and in the checkout of `--baseline`."""

import shutil
import tempfile
from pathlib import Path
from statistics import median

from parts.harness import OPTIONS, command, head, row

TRAIN = "train Pendulum-v1 --steps 8192 --out {out}"
# Only `train` compiles, so it alone has a cold start. These are short, and get more rounds.
LIGHT = (
    "--help",
    "tasks",
    "evaluate {run} --episodes 1",
    "adapt {run} --episodes 2 --score 0 --out {out}/tuned.safetensors",
    "trial start {run} {out}",
    "export {run} --out {out}/policy.onnx",
    "watch {run} --steps 2 --out {out}/film.gif",
)
STUDY = "study CartPole-v1 --dry-run --out {out}"


def times():
    baseline = [OPTIONS.baseline] if OPTIONS.baseline else []
    head("Seconds, whole process", "Installed", *["Baseline", "Ratio"] * len(baseline))
    with tempfile.TemporaryDirectory() as scratch:
        checkouts = {
            Path(scratch, str(index)): checkout for index, checkout in enumerate([None, *baseline])
        }
        # The first runs leave a policy for the other commands, and fill the caches.
        for folder, checkout in checkouts.items():
            start(TRAIN, folder, checkout)
            (folder / "out").rename(folder / "run")
        compare("`train`, nothing cached", TRAIN, checkouts, OPTIONS.rounds, cold=True)
        compare("`train`, cached", TRAIN, checkouts, OPTIONS.rounds)
        compare("`study --dry-run`", STUDY, checkouts, OPTIONS.rounds)
        for words in LIGHT:
            compare(f"`{words.split(' {')[0]}`", words, checkouts, 2 * OPTIONS.rounds - 1)


def compare(label, words, checkouts, rounds, cold=False):
    seconds = [[start(words, *each, cold) for each in checkouts.items()] for _ in range(rounds)]
    own, *baseline = map(median, zip(*seconds, strict=True))
    row(label, f"{own:.2f}", *(cell for x in baseline for cell in (f"{x:.2f}", f"{own / x:.2f}")))


def start(words, folder, checkout, cold=False):
    for name in ("out", "cache") if cold else ("out",):
        shutil.rmtree(folder / name, ignore_errors=True)
    (folder / "out" if "{out}/" in words else folder).mkdir(parents=True, exist_ok=True)
    filled = (word.format(run=folder / "run", out=folder / "out") for word in words.split())
    return command(folder / "cache", *filled, checkout=checkout)
