"""`polyspan tasks`."""

import dataclasses
import textwrap
from collections.abc import Iterable
from typing import Annotated

from polyspan.cli.options import (
    shown_as,
)
from polyspan.cli.printing import print_json
from polyspan.settings import choose


def tasks(name: Annotated[str | None, shown_as("[TASK]")] = None, /, json: bool = False) -> None:
    """List the built-in tasks with their factors and variants, and the faults.

    Args:
        name: Show only this task, with what each of its factors multiplies.
        json: Print the list as JSON.
    """
    from polyspan.envs.catalogue import FAMILIES
    from polyspan.envs.faults import FAULTS

    shown = [FAMILIES[choose(name, FAMILIES, "task")]] if name else list(FAMILIES.values())
    if json:
        print_json(
            [{"id": f.id, "factors": f.factors, "variants": list(f.variants)} for f in shown]
        )
        return
    for family in shown:
        print(family.id)
        if name:
            for factor, stock in family.factors.items():
                print(f"  factor    {factor}: {stock}")
        else:
            _print_list("factors", family.factors)
        _print_list("variants", family.variants)
    if not name:
        print("Faults, for any environment")
        for fault, kind in FAULTS.kinds.items():
            print(f"  {fault:<19}{', '.join(field.name for field in dataclasses.fields(kind))}")


def _print_list(label: str, names: Iterable[str]) -> None:
    text = ", ".join(names) or "none"
    print(
        textwrap.fill(
            text,
            96,
            initial_indent=f"  {label:<10}",
            subsequent_indent=" " * 12,
            break_on_hyphens=False,
        )
    )
