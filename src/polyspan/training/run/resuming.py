"""What a resumed run takes from its first start, and what it must not change."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from polyspan.envs.tasks import Task
from polyspan.errors import InputError
from polyspan.settings import flattened
from polyspan.training.config.settings import resolve, without_plugins

Table = Mapping[str, Any]
MOST_NAMED = 3
NAMELESS = ("property", "partial", "<lambda>")


def check_unchanged(
    path: Path, task: Task, first: Table, now: Table, behaviour: list[str] | None
) -> None:
    """Compare the origins of a run's `first` start and of this one.

    `behaviour` lists how the environment itself has changed. It is None for a run of 0.3.0.
    """
    stored = without_plugins(first["settings"])
    own = {key: table for key, table in first["settings"].items() if key not in stored}
    # Resolved again, so that a setting which is newer than the run counts as its default.
    old = _flat({"env": first["env"], **resolve(task, stored).to_table(), **own})
    new = _flat({"env": now["env"], **now["settings"]})
    # An id or an identity says more than the name, which 0.3.0 got wrong for some sources.
    has_id = "env.id" in old and "env.id" in new
    if has_id or behaviour is not None or first["env"]["name"].startswith(NAMELESS):
        del old["env.name"], new["env.name"]
    old, new = ({k: v for k, v in t.items() if not k.startswith("env.wrapper")} for t in (old, new))
    changes = [
        f"{key} was {old.get(key, 'not set'):.100} and is now {new.get(key, 'not set'):.100}"
        for key in old | new
        if old.get(key) != new.get(key)
    ]
    changes = changes or behaviour or []
    if _flat(first.get("start", {})) != _flat(now.get("start", {})):
        changes.insert(0, "start is not the policy that it began with")
    if changes:
        more = ["..."] * (len(changes) > MOST_NAMED)
        message = f"cannot resume {path}: {'; '.join(changes[:MOST_NAMED] + more)}"
        if any(old.get(key) != new.get(key) for key in ("steps", "episodes")):
            message += (
                ". A run's budget is fixed: leave it out to resume. To train for longer, start a "
                f"new run from this one, with --start {path} or start={str(path)!r}"
            )
        raise InputError(message)


def _flat(table: Table) -> dict[str, str]:
    def text(value: Any) -> str:
        written = json.dumps(value, ensure_ascii=False, sort_keys=True)
        return re.sub(r" at 0x[0-9a-fA-F]*", "", written)  # an address differs in each process

    return {key: text(value) for key, value in flattened(table) if value is not None}
