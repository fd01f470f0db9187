"""The report: one HTML page that needs no script, font or other file."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from polyspan.studies import figures, formatting
from polyspan.studies.failures import Failure
from polyspan.studies.tables import Table
from polyspan.templates import report_template


def render(
    name: str, tables: Mapping[str, Table], failures: Sequence[Failure], versions: Mapping[str, str]
) -> str:
    template = report_template("polyspan.studies", setting=_setting)
    study = dict(name=name, tables=tables, failures=failures, versions=versions)
    return template.render(study, formatting=formatting, figures=figures)


def _setting(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=repr, ensure_ascii=False)
