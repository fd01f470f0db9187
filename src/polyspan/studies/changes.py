"""Why a stored result cannot be used: how its fingerprint differs from a job's, in words."""

import json
from collections.abc import Callable, Iterator, Mapping

from polyspan.envs.identity import Record, differences
from polyspan.studies.jobs import Job

StoredRecord = Callable[[str], Record | None]  # of an environment, by its name


def reasons(old: Mapping[str, str], job: Job, stored_record: StoredRecord) -> list[str]:
    if old == job.fingerprint:
        return ["the stored result is damaged"]
    if old.get("policy") != job.fingerprint.get("policy"):
        return ["the policy is trained anew"]
    return list(dict.fromkeys(_each_reason(old, job, stored_record)))


def _each_reason(old: Mapping[str, str], job: Job, stored_record: StoredRecord) -> Iterator[str]:
    new = job.fingerprint
    changed = [key for key in {**new, **old} if old.get(key) != new.get(key)]
    ours = {key for key in changed if key.startswith("code polyspan.")}
    if ours:
        yield "polyspan's code changed"
    records = {json.dumps(each.name): each.record for each in job.identities}
    for key in (key for key in changed if key not in ours):
        if key not in old or key not in new:
            if not ours:  # another version of polyspan has other keys for the same settings
                is_code = key.startswith(("code ", "library "))
                yield f"{'the imports' if is_code else key.split('.')[0]} changed"
        elif new[key] in records:
            place = "the training task" if key == "task" else key.removeprefix("variants.")
            before, now = stored_record(old[key].strip('"')), records[new[key]]
            found = differences(before, now) if now else ["it now raises an error"]
            yield from (f"{place}: {each}" for each in found or ["its code or arguments changed"])
        elif key.startswith("code "):
            yield f"the code of {key.removeprefix('code ')} changed"
        elif '"' in old[key] + new[key]:  # a text, which is not shown
            yield f"{key} changed"
        else:
            yield f"{key} changed from {old[key]:.80} to {new[key]:.80}"
