"""The searches that follow a monitor's alarms, and the policy that they have settled on."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from polyspan.adaptation.folder import Files, Record
from polyspan.adaptation.members import member_of, weights_of, within
from polyspan.adaptation.records import store_policy
from polyspan.adaptation.search import Search
from polyspan.adaptation.start import Start
from polyspan.adaptation.strategies import Strategy
from polyspan.arrays import Array
from polyspan.errors import SimulationError
from polyspan.policy.domains import distinct
from polyspan.policy.policy import Policy


class Searches:
    def __init__(self, start: Start) -> None:
        self.start, self.unadapted = start, start.policy
        self.settled = start.policy  # what runs outside a search
        self.latest: Search | None = None
        self.under_way = False  # until the latest search's choice has become the settled policy

    def begin(self, episodes: int, **options: Any) -> None:
        """The last choice runs second, and must beat the unadapted policy again to stay."""
        subspace, last = self._with_last_choice()
        search = Search(replace(self.start, policy=subspace), episodes, **options)
        if not np.array_equal(last, subspace.point):
            search.queue(last[:, None])
        # A veto is remembered only for a member of the policy's own subspace, which stays.
        anchors, history = self.unadapted.domain.anchors, self.latest.history if self.latest else ()
        old = (t.member for t in history if t.vetoed and len(member_of(t.member)) <= anchors)
        vetoed = (within(subspace, policy) for policy in old)
        if points := [policy.point for policy in vetoed if policy.domain == subspace.domain]:
            search.queue(distinct(np.transpose(points)), vetoed=True)
        self.latest, self.under_way = search, True

    def settle(self, search: Search) -> None:
        """Take the choice of a search whose trials are all told."""
        search.update()
        try:
            best = search.best_member
        except SimulationError:
            best = self.settled
            search.note("Every trial failed, so the policy stays as it was.")
        is_old = len(member_of(best)) <= self.unadapted.domain.anchors
        self.settled = within(self.unadapted, best) if is_old else best
        self.under_way = False

    def grown_record(self, files: Files) -> Record:
        """What a monitor with a simulator stores besides the settled point and the search."""
        policies = {"settled": self.settled, "searched": self.latest and self.latest.start.policy}
        return {"searching": self.under_way} | {
            name: store_policy(policy, files)
            for name, policy in policies.items()
            if policy and policy.domain != self.unadapted.domain
        }

    @classmethod
    def from_record(cls, start: Start, record: Record, files: Files, strategy: Strategy) -> Self:
        """From the whole record of a monitor."""
        searches, grown = cls(start), record.get("simulation", {})
        settled, searched = (
            files.policy(grown[name]) if name in grown else start.policy
            for name in ("settled", "searched")
        )
        searches.settled = settled.at(record["point"])
        if record["search"] is not None:
            begun = replace(start, policy=searched)
            searches.latest = Search.from_record(begun, record["search"], files, strategy)
            searches.under_way = not searches.latest.done or bool(grown.get("searching"))
        return searches

    def _with_last_choice(self) -> tuple[Policy, Array]:
        """The unadapted policy in a subspace that holds the settled one, and that one's point."""
        if self.settled.domain == self.unadapted.domain:
            return self.unadapted, self.settled.point
        from polyspan.training.subspace.anchors import add_anchor

        # Earlier choices are left behind, or the subspace would grow with every alarm.
        both = add_anchor(self.unadapted, self.settled, "the system before the last alarm")
        return both.at(weights_of(member_of(self.unadapted), both.domain.anchors)), both.point
