"""Study files and arguments."""

import threading
from pathlib import Path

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


def test_the_benchmark_has_50_variants():
    pytest.importorskip("mujoco")
    pytest.importorskip("minigrid")
    plan = planned(Path(__file__).parents[2] / "benchmarks/benchmark.toml", seeds=1).plan
    found = [(len(each.variants), each.protocol.trials) for each in plan.tasks.values()]
    assert found == [(6, 10), (4, 10), (3, 10), (6, 10), (16, 5), (15, 5)]
    assert plan.tasks["Maze-v0"].protocol.sample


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
    (task,) = plan.tasks.values()
    assert (task.protocol.seeds, task.protocol.trials) == (4, 7)
    assert [each.method for each in task.methods.values()] == [ps.DIAYN(beta=0.5), ps.LoP()]
    assert {each.steps for each in task.methods.values()} == {5000}


def test_a_variant_changes_the_training_task(tmp_path):
    text = f"""{CARTPOLE}name = "distracted"
        faults = ["distractors"]
        variants = [
            "force-x2",
            {{name = "broken", faults = [{{name = "distractors", broken = true}}]}},
        ]
    """
    variants = from_file(tmp_path, text, seeds=1).plan.tasks["distracted"].variants
    assert variants["force-x2"].faults == (ps.Distractors(),)
    assert variants["broken"].faults == (ps.Distractors(broken=True),)


def test_training_takes_ranges_and_a_variant_is_one_system(tmp_path):
    text = """
        methods = ["single"]
        [[tasks]]
        name = "pendulum"
        env = "Pendulum-v1"
        factors = {mass = {low = 0.5, high = 2}, length = [0.8, 1.2]}
        faults = [{name = "delayed-actuators", steps = {low = 0, high = 3}}]
        variants = ["length-x0.5", {name = "late", faults = ["delayed-actuators"]}]
        [[tasks]]
        name = "dial"
        env = "lab:Dial"
        kwargs = {target = {low = -1, high = 1}, trouble = "none"}
        variants = [{name = "left", kwargs = {target = -0.5}}, {name = "stock"}]
    """
    pendulum, dial = from_file(tmp_path, text, seeds=1).plan.tasks.values()
    delays = ps.Range(0, 3, whole=True)
    expected = {"mass": ps.Range(0.5, 2), "length": ps.Range(0.8, 1.2), "delay": delays}
    assert pendulum.task.ranges == expected
    assert pendulum.variants == {
        "length-x0.5": ps.task("Pendulum-v1", variant="length-x0.5"),
        "late": ps.task("Pendulum-v1", faults=[ps.DelayedActuators()]),
    }
    assert dial.task.ranges == {"target": ps.Range(-1, 1)}
    kwargs = [variant.kwargs for variant in dial.variants.values()]
    assert kwargs == [{"target": -0.5, "trouble": "none"}, {"trouble": "none"}]


def test_variants_that_differ_only_in_text_get_numbers():
    variants = [{"kwargs": {"trouble": text}} for text in ("alpha", "omega")]
    (task,) = planned(lab.Dial, variants=variants, methods="single", seeds=1).plan.tasks.values()
    assert list(task.variants) == ["Dial (trouble=<hidden>) #1", "Dial (trouble=<hidden>) #2"]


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
            f"{CARTPOLE}name = '{n}'\nseeds = 1000\n" for n in "abc"), "at most 100,000 jobs"),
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


def test_each_program_is_trained_by_one_worker_while_there_is_other_work():
    backlog, slots = Backlog(), {}
    jobs = planned("CartPole-v1", methods=["single", "lop", "cop"], seeds=3).jobs
    for job in jobs.values():
        backlog.add(job)
    for turn in range(len(jobs)):
        if (name := backlog.take(turn % 2).name).kind == "train":
            slots.setdefault(name.method, set()).add(turn % 2)
    assert slots == {"single": {0}, "lop": {1}, "cop": {0}}


def test_a_program_that_is_being_compiled_waits_until_it_is_in_the_cache():
    backlog = Backlog()
    for job in planned("CartPole-v1", methods=["single"], seeds=4).jobs.values():
        backlog.add(job)
    first = backlog.take(0)
    assert (first.name.kind, backlog.take(1).name.kind) == ("train", "home")
    backlog.compiled.add(first.program)
    assert backlog.take(1).name.kind == "train"
