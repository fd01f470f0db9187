"""Adapting with a simulator, its control, the three settings, and the share that is recovered."""

import csv
from pathlib import Path
from types import SimpleNamespace

import lab
import numpy as np
import pytest

import polyspan as ps
from polyspan.studies import formatting, statistics
from polyspan.studies.jobs import Name
from polyspan.studies.tables import Table
from polyspan.studies.work import simulated

TASK, BENCHMARKS = "Pendulum-v1", Path(__file__).parents[2] / "benchmarks"
RANDOMISED = {"name": "single", "label": "wide", "ranges": {"mass": [0.5, 2]}}


def planned(env=TASK, **settings):
    settings = {"methods": "single", "adaptations": "simulator", "seeds": 1} | settings
    return ps.study(env, dry_run=True, progress=False, **settings)


def simulators(study):
    adapters = (getattr(job.work, "adapter", None) for job in study.jobs.values())
    return [each.simulator for each in adapters if isinstance(each, simulated.Simulating)]


def table_of(study, returns):
    """As if the jobs had run. `returns` has a value for each variant, by method and adaptation."""
    results, plan = {}, study.plan.tasks[TASK]
    for name, job in study.jobs.items():
        if name.kind == "score":
            key = name.method if name.method in returns else (name.method, name.detail)
            values = dict(zip(plan.variants, returns[key], strict=True))
            results[name] = {
                variant: {"returns": [values[variant] + name.seed / 100], "simulator_steps": 500}
                for variant in job.work.variants
            }
    return Table(TASK, plan, results)


def test_the_simulator_is_the_training_task_whatever_the_variant(monkeypatch):
    def adapt(policy, env, episodes, *, simulator, **_):
        calls.append((env, episodes, simulator))
        return SimpleNamespace(
            policy=policy, trials=(), steps=0, simulator_steps=9, calibration=None
        )

    calls, trained = [], ps.task(TASK, mass=(0.5, 2))
    monkeypatch.setattr(simulated, "adapt", adapt)
    study = planned({"tasks": {"name": TASK, "env": trained}}, trials=4)
    variants = study.plan.tasks[TASK].variants
    for name in variants:
        work = study.jobs[Name("score", TASK, "single", 0, "simulator", name)].work
        assert (
            work.adapter.adapt(None, work.variants[name], work.trials, 0, False).simulator_steps
            == 9
        )
    assert calls == [(variant, 4, trained) for variant in variants.values()]


def test_unknown_replaces_the_ranges_for_the_fit_alone():
    unknown = {"length": {"low": 0.5, "high": 2}, "delay": [0, 3]}
    trained = ps.task(TASK, mass=(0.5, 2))
    study = planned(trained, adaptations=[{"name": "simulator", "unknown": unknown}])
    expected = {"length": ps.Range(0.5, 2), "delay": ps.Range(0, 3, whole=True)}
    assert [each.ranges for each in simulators(study)] == [expected] * 3
    (training,) = (job.work for name, job in study.jobs.items() if name.kind == "train")
    assert training.task == trained


def test_an_unknown_can_be_an_argument_of_the_constructor():
    adaptation = {"name": "simulator", "unknown": {"target": [-1, 1]}}
    study = planned(lab.Dial, variants=lab.TESTS, adaptations=[adaptation])
    assert simulators(study)[0].kwargs == {"target": ps.Range(-1, 1)}


def test_each_simulator_gets_a_control_with_its_mean_steps():
    narrow = {"name": "simulator", "label": "narrow", "unknown": {"mass": [0.5, 2]}}
    jobs = planned(adaptations=["simulator", narrow]).jobs
    control = jobs[Name("score", TASK, "single", 0, "more-steps for narrow")]
    assert [job.name.detail for job in control.reads] == ["narrow"] * 3
    assert control.key != jobs[control.name._replace(detail="more-steps for simulator")].key
    work = control.work.after([{"v": {"simulator_steps": steps}} for steps in (100, 200, 900)])
    assert (work.adapter.steps, work.adapter.task, work.trials) == (400, ps.task(TASK), 0)


def test_a_specialist_for_a_delayed_variant_has_a_history():
    late = {"name": "late", "faults": [{"name": "delayed-actuators", "steps": 3}]}
    jobs = planned(variants=["mass-x1.5", late], specialists=1).jobs
    trainings = (jobs[Name("train", TASK, "specialist", 0, name)] for name in ("mass-x1.5", "late"))
    assert [job.work.settings.network.history for job in trainings] == [0, 3]


def test_a_row_is_a_rival_only_of_those_in_its_setting():
    methods = ["single", "lop", RANDOMISED | {"adaptations": ["none"]}]
    study = planned(methods=methods, adaptations=["none", "simulator"], seeds=3)
    levels = {("single", "none"): 0, ("lop", "none"): 10, ("wide", "none"): 90}
    levels |= {("single", "simulator"): 60, ("single", "more-steps"): 20}
    levels |= {("lop", "simulator"): 50, ("lop", "more-steps"): 20}
    table = table_of(study, {key: [level] * 3 for key, level in levels.items()})
    winners = {setting: verdict.winner for setting, verdict in table.verdicts.items()}
    assert winners == {
        "returns only": "lop + none",
        "ranges": None,
        "simulator": "single + simulator",
    }
    assert table.verdict.winner is None and "wide" not in table.verdict.text
    assert "Clearly better than single + more-steps" in table.verdict.text
    assert table.beats(table["single + simulator"], table["single"]) is None
    assert table.beats(table["single + simulator"], table["single + more-steps"]) == 1
    head, *lines = formatting.summary(table)
    cells = {line[0].text: dict(zip(map(str, head), line, strict=True)) for line in lines}
    bold = [name for name, line in cells.items() if line["mean"].highest]
    assert bold == ["lop + none", "single + simulator"]
    assert [cells[n]["simulator steps"].text for n in ("single", "lop + simulator")] == ["–", "500"]


def test_recovered_is_over_the_variants_where_the_distance_is_clear():
    study = planned(specialists=1, random=False, seeds=3)
    returns = {("single", ""): [100, 200, 300], "specialist": [300, 400, 310]}
    returns |= {("single", "simulator"): [300, 300, 0], ("single", "more-steps"): [80, 180, 900]}
    table = table_of(study, returns)
    found = [table.recovered(row) for row in table.rows]
    assert [each and each.value for each in found[:2]] == pytest.approx([0.75, -0.1], abs=1e-3)
    assert found[2] is None and "2 of 3 for single" in " ".join(table.notes())
    assert table.has_recovered
    table = table_of(study, returns | {"specialist": [100, 200, 300]})
    assert not table.has_recovered and 'no column "recovered"' in " ".join(table.notes())


def test_a_distance_within_the_noise_of_the_seeds_is_not_clear():
    unadapted = np.array([[0.0, 99], [100, 100], [200, 101]])
    assert statistics.clearly_below(unadapted, np.full((1, 2), 200.0)).tolist() == [False, True]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"adaptations": "more-steps"}, "so list that too"),
        ({"adaptations": [{"name": "simulator", "unknown": {"mas": [1, 2]}}]}, "mean 'mass'"),
        ({"adaptations": [{"name": "simulator", "unknown": {"mass": 2}}]}, "mass must be a range"),
        ({"adaptations": [{"name": "simulator", "unknown": "mass"}]}, "a table of ranges"),
        ({"adaptations": ["simulator", {"name": "grid", "label": "more-steps"}]}, "to a control"),
        ({"methods": [{"name": "single", "adaptations": ["grid"]}]}, "unknown adaptation 'grid'"),
        ({"methods": [{"name": "single", "ranges": {"mass": [2, 1]}}]}, "a low end and a higher"),
    ],
)
def test_a_wrong_setting_is_refused_before_any_training(settings, message):
    with pytest.raises(ps.InputError, match=message):
        planned(**settings)


def test_a_simulator_that_cannot_be_fitted_is_refused_before_any_training():
    with pytest.raises(ps.InputError, match="no parameters to fit"):
        planned(lambda rng: lab.Dial(rng.random()), variants={"stock": lab.Dial})


@pytest.mark.slow
@pytest.mark.parametrize("file", sorted(BENCHMARKS.glob("*.toml")), ids=lambda file: file.stem)
def test_each_benchmark_is_a_valid_study(file, monkeypatch):
    for module in ("mujoco", "minigrid", *["Box2D"] * ("LunarLander" in file.read_text())):
        pytest.importorskip(module)
    monkeypatch.syspath_prepend(BENCHMARKS.parent)
    assert ps.study(file, seeds=1, dry_run=True, progress=False).jobs


@pytest.mark.slow
def test_the_control_takes_the_steps_that_the_simulator_took(tmp_path):
    settings = dict(methods="single", seeds=1, steps=60_000, trials=2, score_episodes=2, workers=2)
    settings |= dict(adaptations="simulator", variants=["mass-x1.5", "length-x0.5"], out=tmp_path)
    study = ps.study(TASK, progress=False, **settings)
    assert study.complete
    lines = list(csv.DictReader(study.to_csv().splitlines()))
    fitted, control = (
        [x for x in lines if x["adaptation"] == n] for n in ("simulator", "more-steps")
    )
    assert [(x["trials"], x["fit"]) for x in fitted] == [("2", "good")] * 2
    assert [(x["trials"], x["fit"]) for x in control] == [("0", "")] * 2
    steps = np.mean([int(x["simulator_steps"]) for x in fitted])
    assert steps >= 15_000  # one fine-tuning
    assert [int(x["simulator_steps"]) for x in control] == pytest.approx([steps] * 2, rel=0.05)

    key = study.jobs[Name("score", TASK, "single", 0, "more-steps")].key
    (tmp_path / f"results/{key}.json").unlink()  # it now reads results that an earlier run stored
    assert ps.study(TASK, progress=False, **settings).to_csv() == study.to_csv()
