"""What a job's key does and does not rest on."""

import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import lab
import pytest

import polyspan as ps


def planned(given, **settings):
    return ps.study(given, dry_run=True, progress=False, **settings)


def keys(study):
    return {name: job.key for name, job in study.jobs.items()}


def test_a_setting_changes_only_the_jobs_that_it_bears_on():
    def changed(**settings):
        after = keys(planned("Pendulum-v1", **base | settings))
        return {(name.kind, name.method) for name in after if after[name] not in before.values()}

    base = {"methods": ["single", "lop"], "seeds": 2, "specialists": 1}
    before = keys(planned("Pendulum-v1", **base))
    assert changed(methods={"one": "single", "line": ps.LoP()}) == set()
    assert {m for _, m in changed(methods=["single", {"name": "lop", "beta": 2}])} == {"lop"}
    assert changed(trials=4) == changed(adaptations=["random"]) == {("score", "lop")}
    assert ("train", "specialist") in changed(steps=1000)


def test_our_code_counts_only_where_it_can_change_a_number(tmp_path):
    copy = shutil.copytree(Path(ps.__file__).parent, tmp_path / "polyspan")
    script = f"""
import pathlib, polyspan as ps
def keys():
    jobs = ps.study("CartPole-v1", methods=["single", "lop"], seeds=1, dry_run=True).jobs
    return {{f"{{name.kind}}:{{name.method}}": job.key for name, job in jobs.items()}}
def edit(text, *files):
    before = keys()
    for file in files:
        with pathlib.Path({str(copy)!r}, file).open("a") as source:
            source.write(text)
    print(*sorted(name for name, key in keys().items() if key != before[name]))
edit("X = 1", "cli/study.py", "pictures.py", "studies/report.py", "studies/statistics.py")
edit("X = 1", "adaptation/search.py")
edit("X = 1", "envs/classic/cartpole.py")
"""
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    elsewhere, search, physics = (set(line.split()) for line in output.splitlines())
    assert not elsewhere and len(physics) == 7
    assert physics - search == {"train:single", "train:lop"}


def training_key(env, **settings):
    variants = {"lag": {"faults": "delayed-actuators"}}
    study = planned(env, **{"methods": "single", "seeds": 1, "variants": variants} | settings)
    return next(iter(study.jobs.values())).key


def test_a_module_that_the_users_module_imports_counts(tmp_path, monkeypatch):
    (package := tmp_path / "workshop").mkdir()
    (package / "__init__.py").touch()
    (package / "parts").mkdir()  # with no __init__.py
    (package / "parts/sizes.py").write_text("TARGET = 0.1")
    (package / "envs.py").write_text(
        "import lab\ndef make():\n    from .parts import sizes\n    return lab.Dial(sizes.TARGET)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    importlib.invalidate_caches()
    before = training_key("workshop.envs:make")
    (package / "unused.py").write_text("X = 1")
    assert training_key("workshop.envs:make") == before
    (package / "parts/sizes.py").write_text("TARGET = 0.1  # in metres")
    assert training_key("workshop.envs:make") == before
    (package / "parts/sizes.py").write_text("TARGET = 0.2")
    assert training_key("workshop.envs:make") != before


SCRIPT = """
import dataclasses, enum, logging, gymnasium, numpy as np, lab, polyspan as ps
TARGET, TABLE, KINDS, log = 0.1, np.array([1, 2]), {"a", "b"}, logging.getLogger("mine")
class Side(enum.Enum):
    LEFT = 3
def offset(scale=4):
    return 0.01 * scale * len(KINDS) * Side.LEFT.value
class Mine(lab.Dial):
    def __init__(self):
        log.debug("made")
        super().__init__(TARGET + TABLE[0] * offset())
    @property
    def width(self):
        return 5
@dataclasses.dataclass(frozen=True, kw_only=True)
class Few(ps.Method):
    anchors: int = 6
    sizes: tuple[int, ...] = dataclasses.field(default_factory=tuple)
    @property
    def domain(self):
        return ps.Simplex(self.anchors + 7)
def maker(limit):
    return lambda: gymnasium.wrappers.TimeLimit(Mine(), limit)
make = maker(8)
"""
EDITS = ["0.1>0.2", "1, 2>9, 2", ', "b">', "= 3>= 9", "=4>=9", "n 5>n 9", "= 6>= 9", "7>9", "8>9"]


@pytest.mark.parametrize("edit", EDITS)
def test_code_in_a_script_counts(edit):
    def key(source):
        exec(source, script := {"__name__": "__main__"})
        return training_key(script["make"], methods=[script["Few"]()])

    assert key(SCRIPT) == key(f"# moved down\n\n{SCRIPT}") != key(SCRIPT.replace(*edit.split(">")))


def test_what_an_id_was_registered_with_counts(monkeypatch):
    def key(**given):
        spec = gymnasium.envs.registration.EnvSpec("Dial-v0", "lab:Dial", **given)
        monkeypatch.setitem(gymnasium.registry, "Dial-v0", spec)
        return training_key("Dial-v0")

    assert len({key(), key(), key(max_episode_steps=2), key(kwargs={"target": 1})}) == 3


def test_what_an_environment_reads_counts_and_what_it_tallies_does_not(tmp_path, monkeypatch):
    tally = []

    class Reader(lab.Dial):
        def step(self, action):
            tally.append(action)
            observation, reward, *rest = super().step(action)
            pay = float((tmp_path / "pay").read_text()) * float(os.environ["LAB_PAY"])
            return observation, reward * pay, *rest

    def key(in_file="1", in_variable="1", in_module=1.0):
        (tmp_path / "pay").write_text(in_file)
        monkeypatch.setenv("LAB_PAY", in_variable)
        monkeypatch.setattr(lab, "PAY", in_module)
        return training_key(Reader, steps=1000)

    assert key() == key() and tally
    assert len({key(), key(in_file="2"), key(in_variable="3"), key(in_module=4.0)}) == 4


def test_the_settings_of_equations_count():
    class Paid(type(ps.task("Pendulum-v1").family)):
        def __init__(self, wage):
            self.wage = wage

    assert training_key(Paid(1)) == training_key(Paid(1)) != training_key(Paid(2))
