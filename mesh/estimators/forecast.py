"""The default estimator."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from .base import Estimator, Planner, Verdict

if TYPE_CHECKING:
    from ..work.borrowers import Borrower
    from ..work.entries import Job, Loan
    from ..work.pool import Pool

COVER = 0.25  # seconds of short units that a slot keeps waiting, beyond two trips to the origin
NEGLIGIBLE = 0.01  # a gap between units under this share of their length needs no buffer
PATIENCE = 5.0  # seconds that are not worth a copy, or keeping a machine idle


class Foresight(Planner):
    waits_for_deadline = False
    overdue_first = False
    hands_back = True
    buffers = True
    reviews = True

    def rank(self, client: Borrower, grid: Pool) -> float:
        return -client.speed

    def suits(self, client: Borrower, job: Job, grid: Pool) -> bool:
        work, horizon = job.outlook.work, job.outlook.horizon
        return client.want.grid or work is None or horizon is None or work / client.speed <= horizon

    def buffer(self, slots: int, seconds: float, lag: float) -> int:
        per_slot = (COVER + 2 * lag) / seconds
        if per_slot < NEGLIGIBLE or not slots:
            return 0
        # In powers of two, so that the lender hears of real changes only.
        return slots * int(2 ** max(0, math.ceil(math.log2(min(per_slot, 2**15)))))

    def lead_time(self, job: Job, grid: Pool) -> float:
        return (job.outlook.work or 0) * grid.slots / grid.power if grid.power else 0

    def horizon(self, job: Job, work: float, grid: Pool) -> float | None:
        if not job.live or not grid.slots or not grid.power:
            return None
        typical = work * grid.slots / grid.power
        return PATIENCE + 1.5 * typical * (job.waiting + len(job.out)) / min(job.live, grid.slots)

    def verdict(self, loan: Loan, grid: Pool) -> Verdict:
        client, outlook = loan.borrower, loan.debt.job.outlook
        if not outlook.tail or outlook.work is None or outlook.horizon is None:
            return Verdict.EXPECT
        if not client.present:
            away = grid.now - client.last_contact
            return Verdict.DOUBT if away > outlook.horizon else Verdict.EXPECT
        elapsed = grid.now - loan.lent_at
        left = max(outlook.work / client.speed - elapsed, elapsed / 2)
        return Verdict.DOUBT if left > outlook.horizon and not loan.copy else Verdict.EXPECT


class Forecast(Estimator):
    planner = Foresight()

    def weigh(self, client: Borrower, grid: Pool) -> float:
        if not client.present:
            return 0
        return client.estimate if client.want.grid else max(0, client.estimate - client.overdue)


ABLATIONS: dict[str, Callable[[], Estimator]] = {}
