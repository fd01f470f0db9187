"""What `make test-oldest` installs."""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]


def test_every_lower_bound_is_pinned_for_the_oldest_versions(python):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    groups = project["dependencies"], *project["optional-dependencies"].values()
    bounds = {
        f"{requirement.name}=={each.version}"
        for group in groups
        for requirement in map(Requirement, group)
        for each in requirement.specifier
        if each.operator in (">=", ">", "~=")
    }
    pins = python(ROOT / ".ci/oldest.py").stdout.splitlines()
    assert len(bounds) > 20 and {pin.partition(";")[0] for pin in pins} == bounds
