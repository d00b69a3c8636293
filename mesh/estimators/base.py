"""The interface that estimators fill in."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from enum import Enum, auto
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..work.borrowers import Borrower
    from ..work.entries import Job, Loan
    from ..work.pool import Pool


class Verdict(Enum):
    EXPECT = auto()  # it will be back in time
    DOUBT = auto()  # leave it running, but let the origin lend a copy
    WITHDRAW = auto()  # stop it, and lend it again


class Planner:
    """How a grid lends. This one is first come, first served, and reissues at the deadline."""

    term = 30.0
    """How long loans stand after their link drops."""
    waits_for_deadline = True
    """Whether loans with a deadline stand until then instead."""
    overdue_first = True
    """Whether an overdue unit is lent again ahead of units that have not been tried."""
    hands_back = False
    """Whether units that are waiting beyond the estimate go back to the lender."""
    buffers = False
    """Whether short units go to a slot several at a time."""
    reviews = False
    """Whether `horizon` and `verdict` are asked."""

    def rank(self, client: Borrower, grid: Pool) -> float:
        """Lower ranks are served first, and equal ones in turn."""
        return 0

    def suits(self, client: Borrower, job: Job, grid: Pool) -> bool:
        """Asked again when the client or the job's outlook changes."""
        return True

    def buffer(self, slots: int, seconds: float, lag: float) -> int:
        """How many units of `seconds` each a machine keeps waiting, `lag` from their origin."""
        return 0

    def lead_time(self, job: Job, grid: Pool) -> float:
        """How long before its deadline an unstarted unit goes back."""
        return 0

    def horizon(self, job: Job, work: float, grid: Pool) -> float | None:
        """At the origin: the longest that a unit lent now may take without delaying the job."""
        return None

    def verdict(self, loan: Loan, grid: Pool) -> Verdict:
        """Asked of each loan to a machine, several times while it is out."""
        return Verdict.EXPECT


class Estimator(ABC):
    """Says how many units a grid should hold. Each node has an instance of its own."""

    planner = Planner()

    @abstractmethod
    def weigh(self, client: Borrower, grid: Pool) -> float:
        """How many units one client is good for: a child, or the grid's own slots.

        Asked again when the client changes, when `grid.period` does, and when the client has been
        away for that period.
        """

    def estimate(self, grid: Pool) -> int:
        """Asked after every event. `grid.weight` is the sum of the clients' weights."""
        return math.ceil(grid.weight - 1e-6)
