"""Studies that really run, in worker processes."""

import csv
import json
import os
import random
import shutil
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import filelock
import gymnasium
import lab
import numpy as np
import pytest
import tomli_w

import polyspan as ps
from polyspan.studies import figures
from polyspan.studies.jobs import Name
from polyspan.studies.pool import LocalPool
from polyspan.studies.work.adapters import FineTuning, Searching
from polyspan.studies.work.random_policy import Uniform
from polyspan.studies.work.scoring import Scoring

ODD = "=SUM(A1) <script>alert(1)</script> $x^$ | [b]\N{NO-BREAK SPACE}é"
SETTINGS = lab.SMALL | {
    "name": ODD,
    "seeds": 3,
    "methods": ["single", {"name": "lab:Pair", "label": ODD}],
    "adaptations": ["grid", "lab:Beyond", "none"],
    "specialists": 1,
    "tasks": [{"name": "dial", "env": "lab:Dial", "variants": "lab:TESTS"}],
}
posix = pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")


def command(folder, *words, settings=SETTINGS):
    (folder / "study.toml").write_text(tomli_w.dumps(settings))
    shutil.copy(lab.__file__, folder)
    line = [sys.executable, "-m", "polyspan", "study", "study.toml", "--out", "out", *words]
    pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8")
    return subprocess.Popen(line, cwd=folder, **pipes)


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("study") / "out"
    return ps.study(SETTINGS, out=out, workers=2, progress=False), out


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished[1], tmp_path / "out")


@pytest.mark.filterwarnings("ignore::polyspan.SearchWarning")
def test_the_table_is_what_adapt_and_evaluate_give(finished):
    study, out = finished
    assert study.complete and not study.failures
    table = study.tables["dial"]
    names = ["single", *(f"{ODD} + {use}" for use in ("grid", "Beyond", "none"))]
    assert [row.name for row in table.rows] == [*names, "specialist", "random policy"]

    trained = study.jobs[Name("train", "dial", ODD, 2)]
    policy, gains = ps.load(out / f"policies/{trained.key}.safetensors"), []
    curves = study.results[Name("score", "dial", ODD, 2, "Beyond")]
    assert table.protocol.trial_counts == (1, 2, 3, 6)
    for column, (name, target) in enumerate({"left": -0.5, "right": 0.5}.items()):
        variant = ps.task(lab.Dial, kwargs={"target": target})
        found = ps.adapt(policy, variant, 3, seed=2, strategy=lab.Beyond())
        before, after = (ps.evaluate(each, variant, 4, seed=2) for each in (policy, found.policy))
        assert table[f"{ODD} + none"].returns[2, column] == pytest.approx(before.mean)
        assert table[f"{ODD} + Beyond"].returns[2, column] == pytest.approx(after.mean)
        assert curves[name]["curve"][::2] == pytest.approx([before.mean, after.mean])
        gains.append(after.mean - before.mean)
    assert any(gains)  # or the two rows could have been swapped

    training_returns = ps.evaluate(policy, lab.Dial, 4, seed=2).mean
    assert table[f"{ODD} + grid"].training_returns[2, 0] == pytest.approx(training_returns)
    specialist, chance, single = (
        table[n].mean.value for n in ("specialist", "random policy", names[0])
    )
    assert table.gap(table[names[0]]).value == pytest.approx(
        (specialist - single) / (specialist - chance)
    )


@pytest.mark.filterwarnings("ignore::polyspan.SearchWarning")
@pytest.mark.parametrize(
    "use", [Searching(ps.Grid()), FineTuning.from_table({})], ids=["grid", "tune"]
)
def test_adapting_takes_exactly_k_episodes_and_the_score_takes_fresh_ones(finished, tmp_path, use):
    policy = ps.load(next((finished[1] / "policies").iterdir()))
    variant = ps.task(lab.Dial, kwargs={"log": str(log := tmp_path / "log")})
    unadapted = Scoring({"v": variant}, 0, 4, False).run(policy)[0]["v"]
    adapted = Scoring({"v": variant}, 0, 4, False, use, 3).run(policy)[0]["v"]
    seeds = [line["seed"] for line in lab.resets(log)]
    assert len(seeds) == 4 + 3 + 4 and seeds[:4] == seeds[-4:]
    assert not set(seeds[4:7]) & set(seeds[:4])
    assert (adapted["trials"], adapted["trial_steps"]) == (3, 3 * lab.LENGTH)
    assert isinstance(use, Searching) or adapted["returns"] != unadapted["returns"]


def test_the_picture_against_k_passes_through_the_table(finished):
    table = finished[0].tables["dial"]
    at = table.protocol.trial_counts.index(table.protocol.trials)
    single, pair = figures.trial_lines(table, "Beyond")
    for line, name in (single, "single"), (pair, f"{ODD} + Beyond"):
        assert (line.y[at], *line.band[:, at]) == pytest.approx(table[name].mean)
    assert pair.y[0] == pytest.approx(table[f"{ODD} + none"].mean.value)


@pytest.mark.parametrize("scale", [1e-5, 1, 1e5])
def test_the_label_of_an_axis_is_whole_beside_wide_ticks(scale):
    line = figures.Line("single", [0, 1], scale * np.array([-10.0, -11.5]))
    styles = {"single": figures.Style("black", ())}
    svg = figures._svg([line], styles, figures.SMALL, {"ylabel": "return"})
    (label,) = (each for each in ElementTree.fromstring(svg).iter() if each.text == "return")
    assert float(label.get("x")) >= 9  # its baseline is at least the font's height from the edge


def test_the_random_policy_is_uniform():
    class Mixed(lab.Dial):
        spaces = gymnasium.spaces
        action_space = spaces.Tuple([spaces.Discrete(3), spaces.Box(2, 6, (1,))])

    policy, rng = Uniform.on(ps.task(Mixed)), np.random.default_rng(0)
    discrete, continuous = policy.act(np.ones((8000, 2)), sample=True, rng=rng)
    assert np.bincount(discrete) / 8000 == pytest.approx([1 / 3] * 3, abs=0.02)
    assert np.histogram(continuous, 8, (2, 6))[0] / 8000 == pytest.approx([1 / 8] * 8, abs=0.02)


def test_a_second_run_does_nothing_and_writes_the_same_report(finished, copy):
    again = ps.study(SETTINGS, out=copy, progress=False)
    assert set(again.states.values()) == {"stored"} and not again.changes
    assert (copy / "report.html").read_bytes() == (finished[1] / "report.html").read_bytes()


def test_a_change_is_named_and_destroys_nothing(copy, capsys):
    before = {path: path.read_bytes() for path in (copy / "results").iterdir()}
    changed = ps.study(SETTINGS, out=copy, trials=2, workers=1)
    assert "trials changed from 3 to 2 (6 jobs)" in changed.changes
    assert "trials changed from 3 to 2" in capsys.readouterr().err
    assert {name.kind for name, state in changed.states.items() if state == "ran"} == {"score"}
    assert all(path.read_bytes() == content for path, content in before.items())
    assert ps.study(SETTINGS, out=copy, dry_run=True).complete


def test_a_damaged_result_is_missing_and_leaves_no_verdict(finished, copy):
    jobs = finished[0].jobs
    score, train = (
        jobs[Name("score", "dial", ODD, 1, "grid")],
        jobs[Name("train", "dial", "single", 0)],
    )
    (copy / f"results/{score.key}.json").write_text('{"job": ')
    (copy / f"policies/{train.key}.safetensors").write_bytes(b"")
    study = ps.study(SETTINGS, out=copy, dry_run=True, progress=False)
    assert {name for name, state in study.states.items() if state == "missing"} == {
        score.name,
        train.name,
    }
    assert study.tables["dial"].verdict == (
        None,
        f"No verdict: results are missing for {ODD} + grid.",
    )


def test_a_folder_that_is_not_ours_or_is_in_use_is_refused(copy):
    with filelock.FileLock(copy / ".lock"), pytest.raises(ps.InputError, match="another study"):
        ps.study(SETTINGS, out=copy)
    (copy / "study.json").write_text('{"polyspan_study": 2}')
    with pytest.raises(ps.InputError, match="format version 2"):
        ps.study(SETTINGS, out=copy)
    (copy / "study.json").unlink()
    with pytest.raises(ps.InputError, match="something other than a study"):
        ps.study(SETTINGS, out=copy)


def test_a_worker_with_other_code_refuses_the_job(finished):
    job = finished[0].jobs[Name("score", "dial", "random policy", 0)]
    stale = replace(job, code={**job.code, "library numpy": "1.0"})
    with closing(LocalPool(1)) as pool:
        outcome = pool.submit(0, stale.order(), None).result()
    assert outcome.result is None and "another version of: library numpy" in outcome.error


def test_names_stay_text(finished):
    class Page(HTMLParser):
        tags, links, texts = [], [], []

        def handle_starttag(self, tag, attributes):
            self.tags.append(tag)
            self.links += [value for key, value in attributes if key.endswith(("href", "src"))]

        def handle_data(self, data):
            self.texts.append(data.strip())

    out, page = finished[1], Page()
    page.feed((out / "report.html").read_text("utf-8"))
    assert "script" not in page.tags and all(link.startswith("#") for link in page.links)
    assert page.tags.count("figure") == 1 + 2 + 2  # learning, each strategy, each variant
    assert {ODD, "single", f"{ODD} + grid", "Learning curves", "Return against K: Beyond"} <= set(
        page.texts
    )

    lines = list(csv.DictReader((out / "results.csv").read_text("utf-8").splitlines()))
    assert {line["method"] for line in lines} == {
        "single",
        f"'{ODD}",
        "specialist",
        "random policy",
    }
    searched = [line for line in lines if line["adaptation"] == "grid"]
    assert len(searched) == 3 * 2 and {line["trials"] for line in searched} == {"3"}
    assert all(float(line["return"]) < 0 and (out / line["policy"]).exists() for line in searched)
    assert all(0.97 * 1024 <= int(line["training_steps"]) <= 1024 for line in searched)
    assert r"\<script\>" in (out / "summary.md").read_text("utf-8")


@posix
@pytest.mark.slow
def test_a_job_that_raises_or_dies_loses_no_other(tmp_path):
    def task(name, **kwargs):
        return {"name": name, "env": "lab:Dial", "kwargs": kwargs, "variants": "lab:TESTS"}

    tasks = [task("dies", trouble="die"), task("raises", trouble="raise")]
    tasks += [task("jams later", trouble="jam"), task("sound")]
    settings = lab.SMALL | {"tasks": tasks, "methods": ["single"], "seeds": 1}
    process = command(tmp_path, "--json", "--workers", "1", settings=settings)
    output, errors = process.communicate()
    report = json.loads(output)
    assert process.returncode == 1 and "3 of 12 jobs failed, and 6 needed" in errors
    assert [each["complete"] for each in report["tasks"]] == [False, False, False, True]
    died, raised, jammed = report["failures"]
    assert jammed["error"].endswith("the dial is stuck") and "lab.py" in jammed["traceback"]
    assert "worker died" in died["error"] and raised["error"] == "RuntimeError: the dial came off"
    assert "the dial came off" in (tmp_path / "out/report.html").read_text("utf-8")


@posix
def test_workers_end_with_a_study_that_is_killed(tmp_path):
    script = f"""
import gymnasium, lab, polyspan as ps
class Mine(lab.Dial):
    pass
gymnasium.register("Mine-v0", "__main__:Mine", kwargs={{"log": {str(tmp_path / "log")!r}}})
ps.study("Mine-v0", variants=lab.TESTS, methods="single", workers=1, out="out", **lab.SMALL)
"""
    (tmp_path / "script.py").write_text(script)  # with no __main__ guard
    (tmp_path / "log.hold").touch()
    shutil.copy(lab.__file__, tmp_path)
    with subprocess.Popen([sys.executable, "script.py"], cwd=tmp_path) as process:
        try:
            (reset,) = lab.wait_for(lambda: lab.resets(tmp_path / "log"))
            assert reset["pid"] != process.pid and alive(reset["pid"]) and reset["cores"] == 1
        finally:
            process.kill()
    lab.wait_for(lambda: not alive(reset["pid"]))


@posix
@pytest.mark.slow
def test_killed_ten_times_a_study_gives_the_same_table(finished, tmp_path):
    def done():
        return len(list(Path(tmp_path, "out/results").glob("*.json")))

    rng, total, progress = random.Random(), len({j.key for j in finished[0].jobs.values()}), []
    # Jobs end in bursts, so a clock alone would put most kills before the first or after the last.
    for jobs in [0, 0, *sorted(rng.sample(range(1, total + 1), 8))]:
        with command(tmp_path, "--workers", "1") as process:
            lab.wait_for(lambda jobs=jobs: done() >= jobs)
            time.sleep(rng.uniform(0, 0.01 if jobs else 2))
            process.kill()
        progress.append(done())
    assert any(0 < count < total for count in progress)
    process = command(tmp_path, "--workers", "1")
    assert "dial: " in process.communicate()[0] and process.returncode == 0
    for name in ("results.csv", "summary.json"):
        assert (tmp_path / "out" / name).read_bytes() == (finished[1] / name).read_bytes(), progress
