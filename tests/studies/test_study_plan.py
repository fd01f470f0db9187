"""Study files and arguments, and what a job's fingerprint does and does not rest on."""

import importlib
import os
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium
import lab
import pytest

import polyspan as ps
from polyspan.studies.schedule import Backlog

CARTPOLE = '[[tasks]]\nenv = "CartPole-v1"\n'


def planned(given, **settings):
    return ps.study(given, dry_run=True, progress=False, **settings)


def from_file(folder, text, **settings):
    (folder / "study.toml").write_text(text)
    return planned(folder / "study.toml", **settings)


def keys(study):
    return {name: job.key for name, job in study.jobs.items()}


def test_the_benchmark_has_50_variants():
    pytest.importorskip("mujoco")
    pytest.importorskip("minigrid")
    plan = planned(Path(__file__).parents[2] / "benchmarks/benchmark.toml", seeds=1).plan
    found = [(len(each.variants), each.protocol.trials) for each in plan.comparisons.values()]
    assert found == [(6, 10), (4, 10), (3, 10), (6, 10), (16, 5), (15, 5)]
    assert plan.comparisons["Maze-v0"].protocol.sample


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "study.toml").write_text(CARTPOLE)
    with pytest.raises(ps.InputError, match="holds something other than a study"):
        planned("~/study.toml", methods="single", seeds=1, out="~")


def test_a_method_that_does_not_apply_is_left_out_and_named():
    table = planned("CartPole-v1", seeds=1).tables["CartPole-v1"]
    assert "Left out: lc needs continuous actions." in table.notes()
    assert {"single", "span", "diayn"} <= {row.name for row in table.rows} - {"lc"}
    assert "lc" not in table.verdict.text


def test_arguments_win_over_tasks_which_win_over_the_study(tmp_path):
    text = f"""
        seeds = 2
        trials = 3
        steps = 5000
        methods = ["single", {{name = "diayn", beta = 0.5, label = "bold"}}]
        {CARTPOLE}seeds = 4
        trials = 6
        [[tasks]]
        env = "Pendulum-v1"
    """
    plan = from_file(tmp_path, text, trials=7, methods=["bold", "lop"], only=["cartpole-v1"]).plan
    (comparison,) = plan.comparisons.values()
    assert (comparison.protocol.seeds, comparison.protocol.trials) == (4, 7)
    assert [each.method for each in comparison.methods.values()] == [ps.DIAYN(beta=0.5), ps.LoP()]
    assert {each.steps for each in comparison.methods.values()} == {5000}


def test_a_variant_changes_the_training_task(tmp_path):
    text = f"""{CARTPOLE}name = "distracted"
        faults = ["distractors"]
        variants = [
            "force-x2",
            {{name = "broken", faults = [{{name = "distractors", broken = true}}]}},
        ]
    """
    variants = from_file(tmp_path, text, seeds=1).plan.comparisons["distracted"].variants
    assert variants["force-x2"].faults == (ps.Distractors(),)
    assert variants["broken"].faults == (ps.Distractors(broken=True),)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"sedes = 3\n{CARTPOLE}", "unknown study setting 'sedes' .did you mean 'seeds'"),
        (f"{CARTPOLE}trails = 3", "task 1: unknown task setting 'trails' .did you mean 'trials'"),
        (f"{CARTPOLE}seeds = 'many'", "task 'CartPole-v1': seeds must be a whole number"),
        (f"{CARTPOLE}seeds = 1e9", "seeds must be at least 1 and at most"),
        (f"{CARTPOLE}methods = ['spam']", "did you mean 'span'"),
        (f"{CARTPOLE}methods = []", "methods must list 1 to"),
        (f"{CARTPOLE}methods = [{{name = 'lop', betta = 1}}]", "did you mean 'beta'"),
        (f"{CARTPOLE}methods = ['lop', {{name = 'lop', beta = 2}}]", "its own `label`"),
        (f"{CARTPOLE}methods = [{{name = 'lop', label = 'specialist'}}]", "belongs to a reference"),
        (f"{CARTPOLE}methods = ['lc']", "no method applies: lc needs continuous actions"),
        (f"{CARTPOLE}adaptations = ['fine-tune']", "did you mean 'finetune'"),
        (f"{CARTPOLE}adaptations = [{{name = 'finetune', num_envs = 4}}]", "setting 'num_envs'"),
        (f"{CARTPOLE}variants = ['force-x3']", "did you mean 'force-x2'"),
        (f"{CARTPOLE}variants = [{{name = 'a', factor = 2}}]", "did you mean 'factors'"),
        (f"{CARTPOLE}variants = [{{name = 'a', factors = 2}}]", "'a': factors must be a table"),
        (f"{CARTPOLE}variants = [{{env = 'Acrobot-v1'}}]", "its observation space is"),
        (f"{CARTPOLE}variants = 'lab:NOTHING'", "cannot import lab:NOTHING"),
        (f'{CARTPOLE}name = "a\\nb"', "printable characters"),
        (CARTPOLE * 2, "listed twice"),
        (f"{CARTPOLE}seeds = 1000\nspecialists = 1000\n" + "".join(
            f"{CARTPOLE}name = '{n}'\nseeds = 1000\n" for n in "ab"), "at most 100,000 jobs"),
        ("[[tasks]]\nenv = 'lab:Dial'", "no variants to test on"),
        ("[[tasks]]\nenv = 3\nvariants = [{}]", "an environment is an id"),
        ("[[tasks]]\nseeds = 3", "needs the setting 'env'"),
        ("seeds = 3", "a study needs a task"),
        (f"format = 2\n{CARTPOLE}", "format version 2, and this polyspan reads 1"),
    ],
)  # fmt: skip
def test_a_wrong_file_is_refused_by_name(tmp_path, text, message):
    with pytest.raises(ps.InputError, match=message):
        from_file(tmp_path, text)


def test_what_cannot_reach_a_worker_is_refused():
    with pytest.raises(ps.InputError, match="pass a function that makes one"):
        planned(lab.Dial(), variants=lab.TESTS)
    lock = threading.Lock()
    with pytest.raises(ps.InputError, match="create it inside the function"):
        planned(lambda: lab.Dial(trouble=lock), variants={"lag": {"faults": "delayed-actuators"}})


def test_a_setting_changes_only_the_jobs_that_it_bears_on():
    def changed(**settings):
        after = keys(planned("Pendulum-v1", **base | settings))
        return {(name.kind, name.method) for name in after if after[name] not in before.values()}

    base = {"methods": ["single", "lop"], "seeds": 2, "specialists": 1}
    before = keys(planned("Pendulum-v1", **base))
    assert changed(methods={"one": "single", "line": ps.LoP()}) == set()
    assert {m for _, m in changed(methods=["single", {"name": "lop", "beta": 2}])} == {"lop"}
    searches = {(kind, method) for kind in ("score", "trials") for method in ("single", "lop")}
    assert changed(trials=4) == changed(adaptations=["random"]) == searches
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
edit("# a comment", "training/loop.py")
edit("X = 1", "cli/study.py", "pictures.py", "studies/report.py", "studies/statistics.py",
     "training/methods/skills.py", "envs/classic/acrobot.py", "envs/mujoco/robots.py",
     "envs/users/serial.py")
edit("X = 1", "studies/work/curves.py")
edit("X = 1", "training/methods/hulls.py")
edit("X = 1", "training/advantages.py")
edit("X = 1", "envs/classic/cartpole.py")
"""
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
    comment, elsewhere, curves, hulls, learner, physics = output.splitlines()
    assert comment == elsewhere == ""
    assert curves == "subspace:lop trials:lop trials:single"
    assert hulls == "home:lop score:lop subspace:lop train:lop trials:lop"
    assert learner == physics and len(learner.split()) == 9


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
    (package / "parts/sizes.py").write_text("TARGET = 0.2")
    assert training_key("workshop.envs:make") != before


SCRIPT = """
import dataclasses, enum, functools, logging, gymnasium, numpy as np, lab, polyspan as ps
TARGET, TABLE, KINDS, log = 0.1, np.array([1, 2]), {"a", "b"}, logging.getLogger("mine")
class Side(enum.Enum):
    LEFT = 3
@functools.cache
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
EDITS = ["0.1>0.2", "1, 2>1, 9", '"b">"c"', "= 3>= 9", "=4>=9", "n 5>n 9", "= 6>= 9", "7>9", "8>9"]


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


def test_each_program_is_trained_by_one_worker_while_there_is_other_work():
    backlog, slots = Backlog(), {}
    jobs = planned("CartPole-v1", methods=["single", "lop", "cop"], seeds=3).jobs
    for job in jobs.values():
        backlog.add(job)
    for turn in range(len(jobs)):
        if (name := backlog.take(turn % 2).name).kind == "train":
            slots.setdefault(name.method, set()).add(turn % 2)
    assert slots == {"single": {0}, "lop": {1}, "cop": {0}}
