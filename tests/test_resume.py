"""Checkpoints, interrupts and resuming."""

import csv
import errno
import os
import shutil
import signal
import stat
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from probes import SMALL, Cue, Kept, Steady, random_policy, spy_on_iterations, weights

import polyspan as ps
from polyspan.errors import Interrupted
from polyspan.policy import file
from polyspan.training.run import checkpoint, checkpointer

SINGLE = SMALL | {"method": "single"}
HEAVY = ps.task("CartPole-v1", pole_mass=2)
SAMPLES = Path(__file__).parent / "samples"
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


def interrupted(env, after, **given):
    """Press Ctrl-C in the middle of an iteration, with `after` whole ones done."""
    done = []

    def struck(_):
        if len(done) == after:
            raise KeyboardInterrupt
        done.append(True)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Interrupted) as caught:
        spy_on_iterations(patch, struck)
        ps.train(env, **{"checkpoint_seconds": 0} | given)
    return caught.value


def resumed(env, out, **given):
    return ps.train(env, out=out, resume=True, **{"progress": False} | given)


def outcome(folder):
    """All that a finished run leaves, apart from its clock."""
    history = checkpoint.read(folder / "history.safetensors").history
    rows = csv.DictReader((folder / "metrics.csv").read_text().splitlines())
    return {
        "history": vars(history) | {"seconds": 0, "metrics": history.metrics | {"seconds": 0}},
        "rows": [row | {"seconds": 0} for row in rows],
        "files": [(folder / name).read_bytes() for name in ("policy.safetensors", "episodes.csv")],
        "names": sorted(path.name.partition(".tfevents")[0] for path in folder.glob("[!.]*")),
    }


FAULTS = [ps.NoisySensors(0.1), ps.DelayedActuators(2)]
KL = ps.PPOKL(num_envs=4, rollout_steps=32, epochs=2, minibatches=1)
RUNS = {
    "span": ("Pendulum-v1", SMALL | {"steps": 14_000}),
    "lop": ("CartPole-v1", SMALL | {"method": "lop", "episodes": 60}),
    "ppo-kl": ("CartPole-v1", SINGLE | {"algo": KL, "steps": 1500}),
    "textbook": ("CartPole-v1", {"preset": "textbook", "episodes": 12, "progress": False}),
    "faults": (ps.task("Pendulum-v1", faults=FAULTS), SMALL | {"method": "lop", "steps": 1500}),
    "history": (
        ps.task("Hopper-v5", gravity=(0.5, 2), faults=[ps.DelayedActuators(ps.Range(0, 2))]),
        SINGLE | {"steps": 1200, "network": replace(SMALL["network"], history=2)},
    ),
    "Ant": (ps.task("Ant-v5", variant="dead-sensors-20"), SINGLE | {"steps": 1200}),
    "Hopper": ("Hopper-v5", SINGLE | {"steps": 1200}),
}
QUICK_RUNS = ("lop", "history")


@pytest.mark.parametrize(
    "name", [n if n in QUICK_RUNS else pytest.param(n, marks=pytest.mark.slow) for n in RUNS]
)
def test_a_resumed_run_ends_bit_for_bit_like_a_whole_one(name, tmp_path):
    (env, given), whole, cut = RUNS[name], tmp_path / "whole", tmp_path / "cut"
    expected = ps.train(env, out=whole, **given)
    so_far = interrupted(env, 3, out=cut, **given).policy
    np.testing.assert_array_equal(weights(ps.load(cut)), weights(so_far))
    again = interrupted(env, 2, out=cut, resume=True, **given).policy
    assert again.history.steps > so_far.history.steps
    policy = resumed(env, cut)
    np.testing.assert_array_equal(policy.history.returns, expected.history.returns)
    np.testing.assert_equal(outcome(cut), outcome(whole))
    assert "checkpoint.safetensors" not in outcome(cut)["names"]


@pytest.mark.parametrize(
    "env",
    [
        "Pendulum-v1",
        pytest.param(ps.task("Pendulum-v1", mass=(0.5, 2)), marks=pytest.mark.slow),
        pytest.param("HalfCheetah-v5", marks=pytest.mark.slow),  # its stuck episodes are cut
    ],
)
def test_a_run_resumes_bit_for_bit_while_it_grows_anchors(env, tmp_path):
    given = SMALL | {"steps": 4000, "method": ps.Span(anchors=4, share=0.5)}
    ps.train(env, out=tmp_path / "whole", **given)
    so_far = interrupted(env, 26, out=tmp_path / "cut", **given).policy
    assert 1 < so_far.domain.anchors < 4
    resumed(env, tmp_path / "cut")
    np.testing.assert_equal(outcome(tmp_path / "cut"), outcome(tmp_path / "whole"))


def test_your_own_environment_goes_on_from_fresh_episodes(tmp_path, updates):
    first, second = (Kept(Steady) for _ in range(2))
    ps.train(Kept(Steady), steps=1000, **SINGLE)
    expected = updates[3]
    before = interrupted(first, 3, steps=1000, out=tmp_path, **SINGLE).policy.history
    updates.clear()
    policy = resumed(second, tmp_path)
    jax.tree.map(np.testing.assert_array_equal, updates[0].learner, expected.learner)
    assert len({env.seeds[0] for made in (first, second) for env in made[-4:]}) == 8
    assert policy.history.steps == 1000 and set(policy.history.returns) == {5}
    np.testing.assert_array_equal(policy.history.ended_at[: len(before.returns)], before.ended_at)


def closure(pay):
    return lambda: Cue(pay=pay)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (partial(Cue, pay=1), partial(Cue, pay=2)),
        (closure(1), closure(2)),
        (Cue(pay=1), Cue(pay=2)),
        (Cue, type("Other", (Cue,), {})),
    ],
)
def test_another_environment_of_your_own_is_refused(one, other, tmp_path):
    first = resumed(one, tmp_path, steps=128, **SINGLE)
    with pytest.raises(ps.InputError, match=r"cannot resume .*(pay|class)"):
        resumed(other, tmp_path)
    np.testing.assert_array_equal(weights(resumed(one, tmp_path)), weights(first))


def test_an_interrupt_without_a_folder_brings_the_policy():
    interrupt = interrupted("CartPole-v1", 2, steps=1000, checkpoint_seconds=60, **SINGLE)
    assert isinstance(interrupt, KeyboardInterrupt) and "last_value.policy" in str(interrupt)
    assert interrupt.policy.history.steps in (128, 256) and interrupt.policy.origin["unfinished"]
    assert interrupt.policy.act(np.zeros(4)) in (0, 1)


def test_checkpoints_follow_the_clock_and_an_error_leaves_one(tmp_path, monkeypatch):
    stored = []

    def tick(metrics):
        stored.append(ps.load(tmp_path).origin["unfinished"] if path.exists() else False)
        if len(stored) == 5:
            raise ZeroDivisionError

    class Clock:
        monotonic = staticmethod(lambda: 20.0 * len(stored))

    monkeypatch.setattr(checkpointer, "time", Clock)
    path = tmp_path / "checkpoint.safetensors"
    with pytest.raises(ZeroDivisionError):
        ps.train("CartPole-v1", steps=1000, out=tmp_path, callback=tick, **SINGLE)
    assert stored == [False, False, False, True, True]
    assert checkpoint.read(path).history.steps == 4 * 128


@pytest.fixture(scope="module")
def unfinished(tmp_path_factory):
    out = tmp_path_factory.mktemp("unfinished")
    interrupted(HEAVY, 2, steps=600, seed=1, out=out, **SINGLE)
    return out


@pytest.fixture
def run(unfinished, tmp_path):
    return shutil.copytree(unfinished, tmp_path / "run")


@pytest.mark.parametrize(
    ("env", "given", "message"),
    [
        (HEAVY, {"seed": 2}, "seed was 1 and is now 2$"),
        (HEAVY, {"episodes": 9}, "steps was 600 and is now not set; episodes"),
        (HEAVY, {"steps": 900}, "steps was 600 and is now 900.*for longer.*--start"),
        (HEAVY, {"algo": {"gamma": 0.5}}, "algo.gamma was 0.997 and is now 0.5$"),
        (HEAVY, {"preset": "textbook"}, 'algo.name was "ppo"'),
        (HEAVY, {"method": "lop"}, 'method.name was "single"'),
        (HEAVY, {"start": random_policy(HEAVY)}, "start is not the policy"),
        ("CartPole-v1", {}, "env.factors.pole_mass was 2.0 and is now not set$"),
        ("Acrobot-v1", {}, 'env.id was "CartPole-v1"'),
    ],
)
def test_a_change_is_refused_by_name(run, env, given, message):
    before = {path: path.read_bytes() for path in run.glob("[!.]*")}
    with pytest.raises(ps.InputError, match=f"cannot resume .*: {message}"):
        resumed(env, run, **given)
    assert before == {path: path.read_bytes() for path in run.glob("[!.]*")}


def test_other_spaces_behind_the_same_name_are_refused(tmp_path):
    interrupted(lambda: Cue(), 1, steps=600, out=tmp_path, **SINGLE)
    with pytest.raises(ps.InputError, match="action space"):
        resumed(lambda: Cue(continuous=True), tmp_path)


def test_a_finished_run_returns_its_policy_and_history(run, updates):
    first = resumed(HEAVY, run)
    updates.clear()
    again = resumed(HEAVY, run, seed=1)
    np.testing.assert_equal(vars(again.history), vars(first.history))
    np.testing.assert_array_equal(weights(again), weights(first))
    assert not updates and "unfinished" not in again.origin


def test_with_no_checkpoint_the_run_starts_over(run, tmp_path):
    (run / "checkpoint.safetensors").unlink()
    (run / ".killed.part").touch()
    resumed(HEAVY, run)
    resumed(HEAVY, tmp_path / "missing", steps=600, seed=1, **SINGLE)
    np.testing.assert_equal(outcome(run), outcome(tmp_path / "missing"))
    assert not list(run.glob(".*.part"))
    with pytest.raises(ps.InputError, match="never overwritten"):
        resumed(HEAVY, tmp_path)
    with pytest.raises(ps.InputError, match="resume needs out"):
        resumed(HEAVY, None)


@pytest.mark.slow
def test_fine_tuning_resumes_without_its_start(tmp_path):
    given = {"start": random_policy(HEAVY), "steps": 600, "algo": SMALL["algo"], "progress": False}
    ps.train(HEAVY, out=tmp_path / "whole", **given)
    interrupted(HEAVY, 2, out=tmp_path / "cut", **given)
    resumed(HEAVY, tmp_path / "cut")
    np.testing.assert_equal(outcome(tmp_path / "cut"), outcome(tmp_path / "whole"))


@dataclass(frozen=True)
class Mine(ps.Single):
    rule: object = None


def test_a_plug_in_is_never_imported_for_a_file(tmp_path):
    interrupted(HEAVY, 1, steps=300, out=tmp_path, **SMALL | {"method": Mine()})
    with pytest.raises(ps.InputError, match=r'method\.name was "test_resume:Mine"'):
        resumed(HEAVY, tmp_path)
    assert resumed(HEAVY, tmp_path, method=Mine()).history.steps == 300


def test_two_runs_cannot_write_one_folder(run):
    def rival(metrics):
        with pytest.raises(ps.InputError, match="another run is writing"):
            resumed(HEAVY, run)
        return True

    assert resumed(HEAVY, run, callback=rival).history.steps == 384


def test_a_damaged_newer_or_unfitting_checkpoint_is_refused(run):
    path = run / "checkpoint.safetensors"
    whole, (record, tensors) = path.read_bytes(), file.read(path)
    for changed, more, message in (
        ({"checkpoint": 3}, {}, "version 3.*upgrade"),
        ({}, {"state.unheard_of": np.zeros(1)}, "has no unheard_of"),
        ({}, {"state.train.scaling.normaliser.mean": np.zeros(1)}, "normaliser.mean has the shape"),
    ):
        file.write(path, record | changed, tensors | more)
        with pytest.raises(ps.InputError, match=message):
            resumed(HEAVY, run)
    for damaged in (whole[:-9], whole[:-1] + bytes([whole[-1] ^ 1])):
        path.write_bytes(damaged)
        with pytest.raises(ps.InputError, match="damaged"):
            resumed(HEAVY, run)


@pytest.mark.parametrize("room", range(9))
def test_a_full_disk_leaves_the_last_good_state(run, monkeypatch, room):
    written = []

    def filling(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            return
        if len(written) == room:
            raise OSError(errno.ENOSPC, "No space left on device")
        written.append(descriptor)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", filling)
        resumed(HEAVY, run, checkpoint_seconds=0)
    assert ps.load(run).origin["unfinished"] and not list(run.glob(".*.part"))
    assert checkpoint.read(run / "checkpoint.safetensors").history.steps >= 256


@pytest.mark.parametrize(
    ("name", "env"),
    [("compiled", "CartPole-v1"), ("hosted", ps.task("CartPole-v1", faults=FAULTS[:1]))],
)
def test_stored_checkpoints_still_resume(name, env, tmp_path, updates):
    run = shutil.copytree(SAMPLES / f"checkpoint-1-{name}", tmp_path / "run")
    stored, before = ps.load(run), checkpoint.read(run / "checkpoint.safetensors").history
    history = resumed(env, run).history
    assert list(history.metrics["steps"]) == [128, 256, 384, 512] and len(updates) == 2
    jax.tree.map(np.testing.assert_array_equal, updates[0][2], stored.actor)
    np.testing.assert_array_equal(history.returns[: len(before.returns)], before.returns)


def test_an_unfinished_span_run_of_version_1_resumes_to_its_budget(tmp_path, updates):
    run = shutil.copytree(SAMPLES / "checkpoint-1-span", tmp_path / "run")
    stored, policy = ps.load(run), resumed("Pendulum-v1", run)
    assert policy.history.steps == 2000 and policy.domain.anchors == 3
    plain = stored.at([0.5, 0.5, 0]).member
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-6), updates[0].actor, plain)
    again = ps.train("Pendulum-v1", config=SAMPLES / "checkpoint-1-span/settings.toml")
    assert again.history.steps == 2000


def test_a_folder_from_before_checkpoints_still_opens(tmp_path):
    run = shutil.copytree(SAMPLES / "run-1", tmp_path / "run")
    np.testing.assert_array_equal(weights(resumed("CartPole-v1", run)), weights(ps.load(run)))
    (run / "policy.safetensors").unlink()  # as an interrupt left it
    assert resumed("CartPole-v1", run).history.steps == 512


COMMAND = [
    *(sys.executable, "-m", "polyspan", "train", "CartPole-v1", "--method", "single", "--resume"),
    *("--set", "algo.num_envs=4", "algo.rollout_steps=32", "network.actor=[16]"),
]


@pytest.fixture
def own_cache(tmp_path_factory, monkeypatch):
    name = "JAX_COMPILATION_CACHE_DIR"
    monkeypatch.setenv(name, os.environ.get(name) or str(tmp_path_factory.mktemp("cache")))


@contextmanager
def started(out, *words):
    """The command, which is killed at the end."""
    with subprocess.Popen([*COMMAND, "--out", out, *words], stderr=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_change(process, look):
    before = look()
    while ((now := look()) == before or not now) and process.poll() is None:
        time.sleep(0.002)


@posix
@pytest.mark.parametrize("name", ["SIGTERM", pytest.param("SIGINT", marks=pytest.mark.slow)])
def test_the_command_saves_on_a_signal(name, tmp_path, own_cache):
    if signal.getsignal(getattr(signal, name)) == signal.SIG_IGN:
        pytest.skip("a background job hands on that it ignores the signal")
    with started(tmp_path, "--steps", "1e6") as process:
        logs = partial(tmp_path.glob, "metrics.csv")
        wait_for_change(process, lambda: any(log.read_text().count("\n") > 2 for log in logs()))
        process.send_signal(getattr(signal, name))
        last = process.communicate(timeout=120)[1].decode().splitlines()[-1]
    assert process.returncode == 130 and last.endswith(f"--out {tmp_path} --resume")
    assert checkpoint.read(tmp_path / "checkpoint.safetensors").history.steps >= 128
    assert ps.load(tmp_path).origin["unfinished"]


@posix
@pytest.mark.slow
def test_a_run_survives_fifty_kills_and_a_full_disk(tmp_path, own_cache):
    whole, out, rng = tmp_path / "whole", tmp_path / "cut", np.random.default_rng(0)
    words, saved = ["--steps", "200000", "--checkpoint-seconds", "0"], [0]
    subprocess.run([*COMMAND, "--out", whole, *words[:2]], check=True)

    def stamps(name):
        return [path.stat().st_mtime_ns for path in out.glob(name)]

    def check():
        if (out / "checkpoint.safetensors").exists() or saved[-1]:
            saved.append(checkpoint.read(out / "checkpoint.safetensors").history.steps)
            assert saved[-1] >= saved[-2] and ps.load(out).origin["unfinished"]

    for _ in range(50):
        # Importing takes most of the time and writes nothing, so each kill comes after it.
        written = "settings.toml" if rng.random() < 0.2 else "checkpoint.safetensors"
        with started(out, *words) as process:
            wait_for_change(process, partial(stamps, written))
            if written != "settings.toml":  # a run first stores the state that it resumed from
                wait_for_change(process, partial(stamps, written))
            time.sleep(rng.uniform(0, 0.05))
        assert process.returncode == -signal.SIGKILL
        check()
    assert len(set(saved)) > 30

    for blocks in (0, 2, 60):  # too few for the settings, the logs and the checkpoint
        limited = ["sh", "-c", f'ulimit -f {blocks}; exec "$@"', "sh", *COMMAND]
        result = subprocess.run([*limited, "--out", out, *words], capture_output=True, timeout=120)
        assert result.stderr.splitlines()[-1].startswith(b"error: ")
        assert b"File too large" in result.stderr and b"Traceback" not in result.stderr
        check()
    subprocess.run([*COMMAND, "--out", out], check=True)
    np.testing.assert_equal(outcome(out), outcome(whole))
