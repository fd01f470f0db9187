"""Print a pin for each lower bound in pyproject.toml, as constraints for `make test-oldest`."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path(__file__).parents[1].joinpath("pyproject.toml").read_text("utf-8"))
groups = [project["project"]["dependencies"], *project["project"]["optional-dependencies"].values()]
for requirement in (each for group in groups for each in group):
    versions, semicolon, marker = requirement.partition(";")
    if bound := re.match(r"([\w.-]+).*>=\s*([\w.]+)", versions):
        print(f"{bound[1]}=={bound[2]}{semicolon}{marker}")
