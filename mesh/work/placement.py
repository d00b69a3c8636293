"""Which borrower gets which units, and so how much of each job this node can use.

At the end of each event, jobs with units to lend are taken in order, and each fills the hungry
borrowers in the planner's order. Most jobs suit any borrower, and the node's one estimate serves
for them. Two kinds get a figure of their own:

- A job is *picky* once a hungry borrower has had to be passed over for it. The node then asks
  only for as many of its units as the borrowers that do suit it have room for.
- A job is *buffered* when its units are so short that slots keep some waiting.
"""

import math
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from protocol import limits
from protocol.fields import JobId
from protocol.ranges import NONE, Ranges

from ..context import Context
from ..estimators import Planner
from .books import Books
from .borrowers import Borrower
from .entries import Debt, Job, Loan
from .pool import Pool


@dataclass(slots=True)
class _Sum:
    """A figure for each borrower, and their total."""

    parts: dict[Borrower, int] = field(default_factory=dict)
    total: int = 0

    def set(self, borrower: Borrower, figure: int) -> None:
        self.total += figure - self.parts.pop(borrower, 0)
        if figure:
            self.parts[borrower] = figure


class Placement:
    def __init__(self, context: Context, books: Books, pool: Pool, planner: Planner) -> None:
        self._context = context
        self._books = books
        self._pool = pool
        self._planner = planner
        self.lag = 0.0  # from sending a result to its receipt
        self._room: dict[Job, _Sum] = {}  # of picky jobs
        self._buffers: dict[Job, _Sum] = {}
        self._buffering: dict[Borrower, list[Job]] = {}
        self._holders: dict[Job, dict[Borrower, None]] = {}  # all that know of each job

    def place(self) -> None:
        self._reassess()
        position = 0
        while position < len(self._books.queue) and self._pool.any_hungry():
            job = self._books.queue[position]
            if job.refusal is None:
                if self._planner.spreads and job.waiting > 1:
                    self._spread(job)
                    self._reassess()
                self._fill(job)
                self._reassess()
            position += bool(job.ready)

    def allowances(self, estimate: int) -> dict[JobId, int]:
        """How many units to hold, for the borrowed jobs to which the estimate does not apply."""
        own = self._pool.own
        figures = {
            job.id: min(estimate + extra.total, limits.UNITS)
            for job, extra in self._buffers.items()
        }
        for job, room in self._room.items():
            kept = self._buffers[job].parts.get(own, 0) if job in self._buffers else 0
            most = figures.get(job.id, estimate)
            figures[job.id] = min(most, job.live + room.total + kept)
        return figures

    def knows(self, borrower: Borrower, job: Job) -> None:
        self._holders.setdefault(job, {})[borrower] = None

    def holders(self, job: Job) -> list[Borrower]:
        return list(self._holders.get(job, ()))

    def update(self, job: Job) -> None:
        """The job's offer or outlook has changed, and with it whom it suits."""
        for borrower in self.holders(job):
            if borrower.may_have(job):
                borrower.update(job)
            else:  # it has become the job's lender
                self._take_all(job, borrower)
        self.reconsider(job)

    def reconsider(self, job: Job) -> None:
        if job in self._room:
            self._make_picky(job)

    def passes_over(self) -> bool:
        """Whether some job does not suit every borrower, here or below."""
        return bool(self._room)

    def close(self, job: Job) -> None:
        for borrower in self._holders.pop(job, ()):
            borrower.close(job)
        self._room.pop(job, None)
        self._books.stirred.update(dict.fromkeys(self._buffers.pop(job, _Sum()).parts))
        self._books.close(job)

    def watch(self, loan: Loan) -> None:
        if loan.due is not None:
            self._context.agenda.set(loan, loan.due, partial(self._books.judge, loan, True))

    def _take_all(self, job: Job, borrower: Borrower) -> None:
        del self._holders[job][borrower]
        borrower.close(job)
        for loan in [loan for loan in borrower.loans.values() if loan.debt.job is job]:
            self._books.take_back(loan, loan.units)

    def _reassess(self) -> None:
        for borrower in self._books.stirred:
            self._pool.reassess(borrower)
            self._count_buffers(borrower)
            for job, room in self._room.items():
                room.set(borrower, self._room_for(borrower, job) if borrower.hungry() else 0)
        self._books.stirred.clear()

    def _count_buffers(self, borrower: Borrower) -> None:
        for job in self._buffering.pop(borrower, ()):
            if buffer := self._buffers.get(job):
                buffer.set(borrower, 0)
                if not buffer.total:
                    del self._buffers[job]
        own, want, jobs = self._pool.own, borrower.want, self._books.jobs
        if borrower is own:
            extras = [(job, own.buffer(job, self.lag)) for job in own.jobs()]
        elif borrower.present:
            asked = ((jobs[name], n) for name, n in want.jobs.items() if name in jobs)
            extras = [(job, min(n, borrower.credit) - borrower.estimate) for job, n in asked]
        else:
            return
        for job, extra in extras:
            if extra > 0:
                self._buffers.setdefault(job, _Sum()).set(borrower, extra)
                self._buffering.setdefault(borrower, []).append(job)

    def _room_for(self, borrower: Borrower, job: Job) -> int:
        if not borrower.may_have(job):
            return 0
        if borrower.id in job.outlook.avoid and not borrower.want.grid:
            return 0
        if borrower is self._pool.above and job.lender is not None:
            # Only while the job's way here stands, or it could meet itself coming the other way.
            below = self._pool.neighbours.get(job.lender)
            if below is None or not below.present:
                return 0
        return borrower.room(job) if self._planner.suits(borrower, job, self._pool) else 0

    def _make_picky(self, job: Job) -> None:
        self._room[job] = room = _Sum()
        for borrower in self._pool.hungry():
            room.set(borrower, self._room_for(borrower, job))

    def _spread(self, job: Job) -> None:
        """Give each child grid its share first, so that a small job gets the best of each."""
        pool, waiting = self._pool, job.waiting
        for borrower in pool.hungry_grids():
            share = int(waiting * borrower.want.power / (pool.power or math.inf))
            room = self._room_for(borrower, job)
            if share < room:
                self._lend(job, borrower, min(share, self._fair_share(job, borrower)))

    def _fill(self, job: Job) -> None:
        picky = self._room.get(job)
        takers = len(picky.parts) if picky else math.inf
        passed_over = False
        # The order of the hungry stands still until the next reassessment.
        for borrower in self._pool.hungry():
            if not job.ready or not takers:
                break
            if borrower.id == job.lender or (picky and borrower not in picky.parts):
                continue
            takers -= 1
            if room := self._room_for(borrower, job):
                self._lend(job, borrower, min(room, self._fair_share(job, borrower)))
            else:
                passed_over = True
                self._books.stirred[borrower] = None
            # Room for other jobs only, such as slots that are free but short of memory.
            passed_over |= borrower.hungry() and not borrower.room(job)
        if passed_over and not picky and job.ready:
            self._make_picky(job)

    def _fair_share(self, job: Job, borrower: Borrower) -> int:
        """Near a job's end leases shrink: none buffers more than its share of what is left."""
        pool = self._pool
        if borrower is pool.own or not pool.power:
            return job.waiting + len(job.out)
        share = math.ceil((job.waiting + job.live) * borrower.want.power / pool.power)
        return max(share, borrower.estimate) - borrower.account.held.get(job.id, 0)

    def _lend(self, job: Job, borrower: Borrower, count: int) -> None:
        context = self._context
        while count > 0 and borrower.room(job):
            debt, units, copy = self._pick(job, borrower, min(count, borrower.lease_size(job)))
            if debt is None:
                return
            due, deadline = debt.due, job.manifest.deadline
            if job.lender is None and deadline is not None:
                due = context.now + deadline
            loan = Loan(context.serial(), debt, borrower, units, context.now, due, copy)
            loan.blind = job.outlook.work is None
            self._books.enter(loan)
            self.watch(loan)
            self.knows(borrower, job)
            borrower.hand(loan)
            count -= len(units)

    def _pick(self, job: Job, borrower: Borrower, count: int) -> tuple[Debt | None, Ranges, bool]:
        """The next units for a borrower, and whether they are copies of units that are out."""

        def new_to_it(unit: int) -> bool:
            return borrower.want.grid or all(
                loan.borrower is not borrower for loan in job.out.get(unit, ())
            )

        for overdue in (True, False) if self._planner.overdue_first else (False, True):
            if overdue and job.lender is not None:
                continue
            for debt in job.ready.values():
                if overdue or debt.copy:
                    source = debt.overdue if overdue else debt.waiting
                    units = Ranges.of(islice(filter(new_to_it, source), count))
                else:
                    units = debt.waiting.first(count)
                if units:
                    return debt, units, overdue or debt.copy
        return None, NONE, False
