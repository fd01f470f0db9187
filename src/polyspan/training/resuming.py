"""What a resumed run takes from its first start, and what it must not change."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from polyspan.envs.tasks import Task
from polyspan.errors import InputError
from polyspan.settings import flattened
from polyspan.training.config import PLUGINS, resolve

Table = Mapping[str, Any]
MOST_NAMED = 3


def stored_settings(origin: Table) -> Table:
    """All but the user's own algorithm or method: a file must not make us import code."""
    settings = origin.get("settings", {})
    return {k: v for k, v in settings.items() if not (k in PLUGINS and ":" in v["name"])}


def check_unchanged(path: Path, task: Task, first: Table, now: Table) -> None:
    """Compare the origins of a run's `first` start and of this one."""
    stored = stored_settings(first)
    own = {key: table for key, table in first["settings"].items() if key not in stored}
    # Resolved again, so that a setting which is newer than the run counts as its default.
    old = _flat({"env": first["env"], **resolve(task, stored).to_table(), **own})
    new = _flat({"env": now["env"], **now["settings"]})
    if "env.id" in old and "env.id" in new:  # the name only repeats the rest
        del old["env.name"], new["env.name"]
    changes = [
        f"{key} was {old.get(key, 'not set'):.100} and is now {new.get(key, 'not set'):.100}"
        for key in old | new
        if old.get(key) != new.get(key)
    ]
    if _flat(first.get("start", {})) != _flat(now.get("start", {})):
        changes.insert(0, "start is not the policy that it began with")
    if changes:
        more = ["..."] * (len(changes) > MOST_NAMED)
        raise InputError(f"cannot resume {path}: {'; '.join(changes[:MOST_NAMED] + more)}")


def _flat(table: Table) -> dict[str, str]:
    def text(value: Any) -> str:
        written = json.dumps(value, ensure_ascii=False, sort_keys=True)
        return re.sub(r" at 0x[0-9a-fA-F]*", "", written)  # an address differs in each process

    return {key: text(value) for key, value in flattened(table) if value is not None}
