"""The templates of the HTML reports. Whatever is filled in stays text, and never becomes markup."""

from collections.abc import Callable

import jinja2


def report_template(package: str, **filters: Callable[..., str]) -> jinja2.Template:
    """The `report.html` of `package`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= filters
    return environment.get_template("report.html")
