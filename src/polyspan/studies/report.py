"""The report: one HTML page that needs no script, font or other file."""

import json
from typing import TYPE_CHECKING, Any

import jinja2

from polyspan.studies import figures, sheets

if TYPE_CHECKING:
    from polyspan.studies.findings import Study


def render(study: "Study") -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("polyspan.studies", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["setting"] = _setting
    template = environment.get_template("report.html")
    return template.render(study=study, sheets=sheets, figures=figures)


def _setting(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=repr, ensure_ascii=False)
