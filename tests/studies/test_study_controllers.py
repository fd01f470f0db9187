"""The user's own controllers, as rows of a study."""

import lab
import pytest

import polyspan as ps
from polyspan.studies.jobs import Name
from polyspan.studies.plan import make_plan
from polyspan.studies.work.baseline import Baseline

SETTINGS = lab.SMALL | {"methods": ["single"], "variants": lab.TESTS, "curve_episodes": 0}


class Steady:
    def __init__(self, level):
        self.level = level

    def __call__(self, observation):
        return self.level


STEADY = Steady(0.5)


def planned(controllers):
    return ps.study(lab.Dial, controllers=controllers, seeds=1, dry_run=True, **SETTINGS)


def test_a_controller_is_scored_on_each_variant_and_anew_when_it_acts_otherwise(monkeypatch):
    def job():
        found = planned(["test_study_controllers:STEADY"])
        return found.jobs[Name("score", "Dial", "STEADY", 0)]

    first = job()
    result, _ = first.work.run(None)
    assert result == {"left": {"returns": [-4.0] * 4}, "right": {"returns": [0.0] * 4}}
    assert job().key == first.key
    monkeypatch.setattr(STEADY, "level", 0.25)
    assert job().key != first.key
    with pytest.raises(ps.InputError, match="acts otherwise than in the process"):
        first.work.run(None)


def test_a_file_is_found_beside_the_study_and_travels_with_the_job(tmp_path):
    from probes import random_policy

    policy = random_policy(lab.Dial)
    ps.export(policy, tmp_path / "old.onnx")
    text = 'controllers = ["old.onnx"]\n[[tasks]]\nenv = "lab:Dial"\nvariants = "lab:TESTS"\n'
    (tmp_path / "study.toml").write_text(text)
    [plan] = make_plan(tmp_path / "study.toml", {}).tasks.values()
    (tmp_path / "old.onnx").unlink()
    assert isinstance(plan.controllers["old"], Baseline)
    with plan.controllers["old"].opened() as agent:
        assert ps.evaluate(agent, lab.Dial).mean == pytest.approx(
            ps.evaluate(policy, lab.Dial).mean
        )


@pytest.mark.parametrize(
    ("controllers", "message"),
    [({"single": STEADY}, "belongs to another row"), ([lambda seen: [1, 2]], "bad action")],
)
def test_a_wrong_controller_is_refused_before_any_job(controllers, message):
    with pytest.raises(ps.InputError, match=message):
        planned(controllers)


@pytest.mark.slow
def test_the_table_compares_every_method_with_the_controller():
    options = dict(controllers={"full": Steady(1)}, seeds=3, specialists=1, progress=False)
    found = ps.study(lab.Dial, workers=1, **options, **SETTINGS)
    table = found.tables["Dial"]
    assert table["full"].mean.value == -5 and table.gap(table["full"]).value > 1
    assert "Clearly better than full: single." in table.notes()
    assert all("beats full" in text for text in (str(found), found.to_html()))
    assert "Dial,full,none,0,left,-9.0" in found.to_csv()
