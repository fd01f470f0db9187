"""The manual builds, its links lead somewhere, and its snippets run."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import polyspan as ps

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_site_builds_strictly_with_every_public_name_and_needs_no_network(python, tmp_path):
    result = python("-m", "mkdocs", "build", "-f", ROOT / "mkdocs.yml", "-d", tmp_path / "site")
    assert result.returncode == 0, result.stderr
    pages = {path: path.read_text("utf-8") for path in (tmp_path / "site").rglob("*.html")}
    reference = "".join(text for path, text in pages.items() if path.parent.name == "api")
    assert [name for name in ps.__all__ if f'id="polyspan.{name}"' not in reference] == []
    for path, text in pages.items():
        assert not re.search(r'<(script|link|img)[^>]*(src|href)="(https?:)?//', text), path


def test_the_results_page_has_the_tables_of_the_stored_results(python):
    tables = python(ROOT / "benchmarks/tables.py").stdout.split("\n\n")
    page = (ROOT / "docs/results.md").read_text("utf-8")
    assert len(tables) == 3 and all(table in page for table in tables)


def snippets(page):
    """`console` blocks are left out: they install, or run for a long time."""
    return re.findall(
        r"^```(python|sh|toml)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.slow
@pytest.mark.parametrize("page", [*filter(snippets, PAGES)], ids=lambda page: page.stem)
def test_snippets_run(page, tmp_path):
    """A block that starts with a file's name is that file. The others run in order."""
    steps = ["import os, subprocess, sys"]
    for language, text in snippets(page):
        if name := re.match(r"# (\S+\.(py|toml))\n", text):
            (tmp_path / name[1]).write_text(text, "utf-8")
        elif folder := re.fullmatch(r"cd (\w+)\n", text):
            steps.append(f"os.chdir({folder[1]!r}); sys.path.insert(0, os.getcwd())")
        elif language == "sh":
            steps.append(f"subprocess.run(['sh', '-ec', {text!r}], check=True)")
        elif language == "python":
            steps.append(text)
    (tmp_path / "page.py").write_text("\n".join(steps), "utf-8")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    variables = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    }
    result = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, env=variables, capture_output=True, text=True
    )
    print(result.stdout)  # `pytest -rP` shows it, to compare with the outputs on the page
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
def test_the_textbook_example_learns(python, tmp_path):
    result = python(ROOT / "examples" / "textbook_reinforce.py", tmp_path / "run")
    first, last = map(int, re.findall(r": (\d+)", result.stdout))
    assert last > 5 * first, result.stderr
