"""What a study returns, and its forms as text, Markdown, JSON and CSV."""

import csv
import io
import json
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from polyspan import __version__
from polyspan.storage import PathLike, write_atomically
from polyspan.studies import formatting
from polyspan.studies.failures import Failure
from polyspan.studies.jobs import Job, Name
from polyspan.studies.methods import SPECIALIST
from polyspan.studies.plan import Plan
from polyspan.studies.report import render
from polyspan.studies.tables import Table, mean_gaps
from polyspan.studies.work.adapters import NONE
from polyspan.studies.work.base import Result
from polyspan.studies.worker import Outcome

FORMAT = 1
REPORT = "report.html"
FILES = (REPORT, "results.csv", "summary.md", "summary.json")
FOOTNOTE = "± is half the 95% interval over training seeds."
COLUMNS = (
    *("task", "method", "adaptation", "seed", "variant", "return", "score_episodes"),
    *("trials", "trial_steps", "training_steps", "point", "policy", "simulator_steps", "fit"),
)
State = Literal["stored", "ran", "failed", "missing"]  # stored: by an earlier run


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """The result of `polyspan.study`. Print it for the verdicts and the tables.

    Attributes:
        tables: For each task, its rows of scores and its verdict.
        complete: Whether every job has a result.
        failures: The jobs that failed, with their errors.
        states: For each job: `stored` by an earlier run, `ran`, `failed` or `missing`.
        changes: Why earlier results could not be used.
    """

    plan: Plan
    jobs: Mapping[Name, Job]
    stored: Mapping[str, Result | None]  # by each job's key, like the outcomes of this run
    outcomes: Mapping[str, Outcome]
    changes: Sequence[str]

    @cached_property
    def results(self) -> dict[Name, Result]:
        known = {**self.stored, **{key: outcome.result for key, outcome in self.outcomes.items()}}
        return {name: result for name, job in self.jobs.items() if (result := known[job.key])}

    @cached_property
    def states(self) -> dict[Name, State]:
        def state(key: str) -> State:
            if key in self.outcomes:
                return "failed" if self.outcomes[key].error else "ran"
            return "stored" if self.stored[key] else "missing"

        return {name: state(job.key) for name, job in self.jobs.items()}

    @property
    def failures(self) -> list[Failure]:
        failed = (job for job in self.jobs.values() if self.states[job.name] == "failed")
        outcomes = ((str(job.name), self.outcomes[job.key]) for job in failed)
        return [Failure(name, outcome.error, outcome.traceback) for name, outcome in outcomes]

    @cached_property
    def tables(self) -> dict[str, Table]:
        return {task: Table(task, plan, self.results) for task, plan in self.plan.tasks.items()}

    @property
    def complete(self) -> bool:
        return len(self.results) == len(self.jobs)

    @cached_property
    def versions(self) -> dict[str, str]:
        code = {name: value for job in self.jobs.values() for name, value in job.code.items()}
        libraries = sorted(name for name in code if name.startswith("library "))
        return {"polyspan": __version__} | {name.split()[1]: code[name] for name in libraries}

    def save(self, folder: PathLike) -> None:
        """Write the report, the raw results and the summaries. `out` does this for you."""
        summary = json.dumps(self.to_json(), indent=2, default=repr) + "\n"
        texts = (self.to_html(), self.to_csv(), self.to_markdown(), summary)
        for name, text in zip(FILES, texts, strict=True):
            write_atomically(Path(folder, name).expanduser(), text.encode())

    def to_html(self) -> str:
        """The report, as one page that needs no other file."""
        return render(self.plan.name, self.tables, self.failures, self.versions)

    def to_json(self) -> dict[str, Any]:
        """The tables, with the settings and the versions."""
        tasks, gaps = mean_gaps(self.tables.values())
        return {
            "format": FORMAT,
            "name": self.plan.name,
            "complete": self.complete,
            "tasks": [table.to_json() for table in self.tables.values()],
            "mean_gap": {"tasks": tasks, "rows": {k: gap._asdict() for k, gap in gaps.items()}},
            "failures": [failure._asdict() for failure in self.failures],
            "versions": self.versions,
        }

    def to_markdown(self) -> str:
        """The verdicts and the tables."""
        parts = []
        for task, table in self.tables.items():
            title, *lines = map(formatting.escaped, (task, table.verdict.text, *table.notes()))
            parts += [f"## {title}", " ".join(lines), f"{formatting.caption(table)}."]
            parts += map(
                formatting.as_markdown, (formatting.summary(table), formatting.by_variant(table))
            )
        if across := formatting.across_tasks(self.tables.values()):
            parts += [f"## {formatting.escaped(across[0])}", formatting.as_markdown(across[1])]
        return "\n\n".join([*parts, f"{FOOTNOTE}\n"])

    def to_csv(self) -> str:
        """A line for each policy, use of the K episodes and variant."""
        text = io.StringIO()
        writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
        writer.writeheader()
        for name, job in self.jobs.items():
            if name.kind in ("score", "home") and name in self.results:
                for variant, score in self.results[name].items():
                    line = self._line(job, variant, score)
                    writer.writerow({column: _inert(value) for column, value in line.items()})
        return text.getvalue()

    def _line(self, job: Job, variant: str, score: Result) -> dict[str, Any]:
        name = job.name
        line = {"task": name.task, "method": name.method, "seed": name.seed, "variant": variant}
        line["adaptation"] = NONE if name.method == SPECIALIST else name.detail or NONE
        line |= {"return": np.mean(score["returns"]), "score_episodes": len(score["returns"])}
        if job.needs:
            line |= {key: score[key] for key in ("trials", "trial_steps", "simulator_steps", "fit")}
            line["training_steps"] = self.results.get(job.needs.name, {}).get("steps")
            line["point"] = json.dumps([round(z, 6) for z in score["point"]])
            line["policy"] = f"policies/{job.needs.key}.safetensors"
        return line

    def __str__(self) -> str:
        parts = []
        for task, table in self.tables.items():
            above = _wrapped(*f"{task}: {table.verdict.text}".split("\n"))
            below = _wrapped(f"{formatting.caption(table)}.", *table.notes())
            parts += [above, formatting.as_text(formatting.summary(table)), below]
        if across := formatting.across_tasks(self.tables.values()):
            parts += [_wrapped(across[0]), formatting.as_text(across[1])]
        return "\n\n".join([*parts, FOOTNOTE])

    def __repr__(self) -> str:
        return f"Study({self.plan.name!r}, {len(self.results)} of {len(self.jobs)} jobs done)"


def _wrapped(*lines: str) -> str:
    return "\n".join(textwrap.fill(line, 100, break_on_hyphens=False) for line in lines)


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, and shows it if it is quoted."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@")) else value
