"""A study folder of format 1 must open in every later version."""

import csv
import shutil
from pathlib import Path

import pytest

import polyspan as ps

SAMPLE = Path(__file__).parents[1] / "samples" / "study-1"


def test_its_policy_still_scores_what_it_stored():
    with (SAMPLE / "results.csv").open(encoding="utf-8") as file:
        home = next(row for row in csv.DictReader(file) if row["variant"] == "training task")
    score = ps.evaluate(SAMPLE / home["policy"], home["task"], int(home["score_episodes"]))
    assert score.mean == pytest.approx(float(home["return"]))


def test_a_later_study_reads_its_results_and_says_what_changed(tmp_path):
    folder = shutil.copytree(SAMPLE, tmp_path / "study")
    found = ps.study("CartPole-v1", methods=["span"], seeds=1, steps=600, out=folder, dry_run=True)
    assert any("steps changed from 512 to 600" in change for change in found.changes)
