"""The report: one HTML page that needs no script, font or other file."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from polyspan.studies import figures, formatting
from polyspan.studies.failures import Failure
from polyspan.studies.tables import Table


def render(
    name: str, tables: Mapping[str, Table], failures: Sequence[Failure], versions: Mapping[str, str]
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("polyspan.studies", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["setting"] = _setting
    template = environment.get_template("report.html")
    study = dict(name=name, tables=tables, failures=failures, versions=versions)
    return template.render(study, formatting=formatting, figures=figures)


def _setting(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=repr, ensure_ascii=False)
