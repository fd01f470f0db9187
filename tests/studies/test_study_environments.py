"""Workers run the caller's environment, and its text arguments reach no file and no screen."""

import functools
import json
import os
import shutil
from contextlib import closing
from pathlib import Path

import gymnasium
import lab
import pytest

import polyspan as ps
from polyspan.studies.failures import described
from polyspan.studies.pool import LocalPool

SECRET = "FAKE-key\\0123456789"
SMALL = lab.SMALL | {"methods": "single", "seeds": 1, "workers": 1, "curve_episodes": 0}


class Constant(lab.Dial):
    """Each step pays `lab.PAY` times the number in a file."""

    def __init__(self, path):
        super().__init__()
        self.path = path

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, lab.PAY * float(Path(self.path).read_text()), *rest


class Rig(lab.Dial):
    def __init__(self, login, *, failing=None):
        super().__init__()
        self.login, self.failing = login, failing
        if failing == 0:
            raise ConnectionError(f"no answer for {login}")

    def reset(self, *, seed=None, options=None):
        if self.failing == 1 or (self.failing == 2 and seed not in lab.PROBING_SEEDS):
            raise ConnectionError(f"refused: {self.login!r}, which begins {self.login['key'][:10]}")
        return super().reset(seed=seed)


def mean_of(study):
    return next(iter(study.tables.values()))["single"].mean.value


def test_a_changed_global_or_file_reaches_the_workers_and_gives_new_scores(tmp_path, monkeypatch):
    def study(**settings):
        task = ps.task(Constant, kwargs={"path": tmp_path / "pay"})
        return ps.study(task, variants=[{"name": "same"}], out=tmp_path / "out", **SMALL | settings)

    (tmp_path / "pay").write_text("2")
    monkeypatch.setattr(lab, "PAY", 100.0)
    assert mean_of(study()) == 200 * lab.LENGTH
    assert study(dry_run=True).complete
    (tmp_path / "pay").write_text("3")
    changed = study(dry_run=True)
    assert set(changed.states.values()) == {"missing"}
    assert "the training task: the same seeds and actions now give other" in changed.changes[0]
    (tmp_path / "pay").write_text("2")
    monkeypatch.setattr(lab, "PAY", 1.0)
    assert set(study(dry_run=True).states.values()) == {"missing"}


@pytest.mark.slow
def test_an_environment_that_workers_cannot_copy_runs_in_the_callers_process(tmp_path):
    caller = os.getpid()

    class Rooted(lab.Dial):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, 7.0 if os.getpid() == caller else 1.0, *rest

    with pytest.warns(UserWarning, match="Jobs run in this process"):
        study = ps.study(Rooted, variants=[{"name": "same"}], progress=False, **SMALL)
    assert mean_of(study) == 7 * lab.LENGTH


def test_no_text_argument_reaches_a_file_or_the_screen(tmp_path, capfd):
    login = {"hosts": ["rig.invalid"], "key": SECRET}
    sources = [ps.task(Rig, kwargs={"login": login, "failing": when}) for when in (None, 1)]
    sources.append(lambda: Rig({"key": "FAKE-key\\0123456789"}, failing=2))
    tasks = [{"env": each, "variants": [{"faults": "delayed-actuators"}]} for each in sources]
    study = ps.study(tasks, out=tmp_path, **SMALL)
    assert [table.complete for table in study.tables.values()] == [True, False, False]
    assert all("ConnectionError: refused" in each.error for each in study.failures)
    login["key"] += "0"
    print(study, ps.study(tasks, out=tmp_path, dry_run=True, **SMALL).changes)
    texts = [path.read_bytes().decode("latin-1") for path in tmp_path.rglob("*.*")]
    for text in (*texts, *capfd.readouterr()):
        assert not any(part in text for part in ("FAKE-key", "0123456789", "rig.invalid"))


def test_no_text_setting_of_a_method_or_strategy_reaches_a_file_or_the_screen(tmp_path, capfd):
    own = dict(methods=[lab.Licensed(key=SECRET)], adaptations=[lab.Remote(SECRET)])
    study = ps.study(lab.Dial, variants=lab.TESTS, out=tmp_path, seeds=1, **own, **lab.SMALL)
    (failure,) = study.failures
    assert failure.error.startswith("ConnectionError: refused <hidden>")
    method = study.to_json()["tasks"][0]["settings"]["methods"]["Licensed"]["method"]
    assert method == {"name": "lab:Licensed", "key": "<hidden>", "seats": 7}
    texts = [path.read_bytes().decode("latin-1") for path in tmp_path.rglob("*.*")]
    for text in (*texts, *capfd.readouterr()):
        assert "FAKE-key" not in text and "0123456789" not in text


def test_a_constructors_error_is_shown_without_its_text_arguments():
    with pytest.raises(ps.InputError, match=r"ConnectionError: no answer for <hidden>$"):
        ps.study(functools.partial(Rig, SECRET, failing=0), variants=[{"name": "same"}], **SMALL)


@pytest.mark.parametrize("text", ["pin", 'it\'s\n"odd"', "pässwörd-ünïcode", b"raw-bytes-key"])
def test_a_text_is_hidden_in_a_chain_of_errors(text, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Rig-v0", Rig, kwargs={"login": [text]})
    monkeypatch.setitem(gymnasium.registry, "Rig-v0", spec)
    error = RuntimeError("spinning stopped")
    error.__cause__ = KeyError(text)
    summary, traceback = described(error, [ps.task("Rig-v0")])
    assert summary == "RuntimeError: spinning stopped"
    assert traceback.splitlines()[0].replace("b'", "'") == "KeyError: '<hidden>'"


def test_a_text_that_an_old_folder_holds_is_not_shown(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "samples/study-1", tmp_path / "study")
    for path in (folder / "results").iterdir():
        record = json.loads(path.read_text())
        for key in ("task.kwargs.key", "task", "settings.network.activation"):
            record["fingerprint"][key] = json.dumps(SECRET)
        path.write_text(json.dumps(record))
    found = ps.study("CartPole-v1", methods="span", seeds=1, out=folder, dry_run=True)
    assert found.changes and "FAKE" not in str(found.changes)


def test_a_worker_that_grows_is_kept(tmp_path, monkeypatch):
    (tmp_path / "psutil.py").write_text(
        "import itertools, types\n"
        "sizes = itertools.count(0, 10**9)\n"
        "def Process(pid):\n"
        "    usage = types.SimpleNamespace(rss=next(sizes))\n"
        "    return types.SimpleNamespace(memory_info=lambda: usage)\n"
    )

    def pid():
        from loky import process_executor

        process_executor._MEMORY_LEAK_CHECK_DELAY = -1
        return os.getpid(), process_executor._USE_PSUTIL

    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    with closing(LocalPool(1)) as pool:
        pool.submit(0, b"", None).result()
        seen = {pool.executors[0].submit(pid).result() for _ in range(4)}
    assert [watched for _, watched in seen] == [True]  # one process, though loky saw it grow
