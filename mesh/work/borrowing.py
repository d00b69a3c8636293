"""A borrower's side of a link: taking leases, saying how much it wants, and handing back."""

from dataclasses import dataclass
from functools import partial

from protocol import limits
from protocol.errors import Violation
from protocol.identity import NodeId
from protocol.manifests import job_id
from protocol.messages import (
    Cancel,
    Close,
    Held,
    Holding,
    Lend,
    Offer,
    Outlook,
    Overdue,
    Recall,
    Return,
    Unsent,
    Want,
)
from protocol.ranges import Ranges

from ..context import Context
from ..estimators import Planner
from ..tree.trust import may_submit
from .books import Books
from .borrowers import Account
from .entries import Debt, Job
from .placement import Placement
from .pool import Pool

LINGER = 1.0  # the least time that a unit may wait before it goes back as late
LARGEST_MARGIN = 0.05  # of a deadline, kept at each hop for the result's way back


@dataclass(slots=True)
class _Lender:
    asked: Want | None = None  # None when it must be told again


class Borrowing:
    def __init__(
        self, context: Context, books: Books, pool: Pool, placement: Placement, planner: Planner
    ) -> None:
        self._context = context
        self._books = books
        self._pool = pool
        self._placement = placement
        self._planner = planner
        self.lenders: dict[NodeId, _Lender] = {}  # whose links are up
        self.open = True  # false while the node wants nothing
        self._debts: dict[tuple[NodeId, str], Debt] = {}  # by lender and lease
        self._refused: dict[Job, None] = {}

    def link_up(self, peer: NodeId, finished: tuple[Unsent, ...]) -> None:
        self.lenders[peer] = _Lender()
        self._books.accounts.setdefault(peer, Account())
        jobs = {}
        for job in self._jobs_from(peer):
            debts = job.debts.values()
            jobs[job.id] = tuple(Held(d.id, d.units(), Ranges.of(d.overdue)) for d in debts)
            self._books.changed.update(dict.fromkeys(debts))
        self._context.send(peer, Holding(jobs, finished))

    def link_down(self, peer: NodeId) -> None:
        """Work in hand goes on: a late result counts."""
        self.lenders.pop(peer, None)
        for job in self._jobs_from(peer):
            if not job.debts:
                self._close(job)

    def disown(self, peer: NodeId) -> None:
        for job in self._jobs_from(peer):
            self._close(job)

    def on_offer(self, peer: NodeId, offer: Offer) -> None:
        name = job_id(offer.manifest.signer, offer.manifest.record.nonce)
        job = self._books.jobs.get(name)
        if offer.manifest.record.origin == self._context.me:
            raise Violation("a job never goes back to its origin")
        if job is None:
            if len(self._books.jobs) >= limits.OPEN_JOBS:
                raise Violation("too many open jobs")
            job = self._books.open(name, offer, peer)
        elif job.lender != peer:
            raise Violation("that job came from another lender")
        elif job.offer != offer:
            self._books.reoffer(job, offer)
            self._placement.update(job)
        self.vet(job)

    def on_outlook(self, peer: NodeId, outlook: Outlook) -> None:
        job = self._job(peer, outlook.job)
        if job.outlook != outlook:
            job.outlook = outlook
            self._placement.update(job)

    def on_lend(self, peer: NodeId, lend: Lend) -> None:
        job = self._job(peer, lend.job)
        if (peer, lend.lease) in self._debts or not lend.units:
            return
        if lend.units.bounds[-1] > job.manifest.units + 1:
            raise Violation("a lease names units that its job does not have")
        due = None
        if lend.deadline is not None:
            margin = min(self._placement.lag, LARGEST_MARGIN * lend.deadline)
            due = self._context.now + lend.deadline - margin
        self._books.owe(Debt(job, lend.lease, lend.attempt, due, copy=lend.copy), lend.units)
        self._pool.saw_deadline(job.manifest.deadline)
        if job.manifest.expires < self._context.wall:
            self.vet(job)

    def on_cancel(self, peer: NodeId, cancel: Cancel) -> None:
        if debt := self._debts.get((peer, cancel.lease)):
            self._books.strike(debt, cancel.units)

    def on_recall(self, peer: NodeId, recall: Recall) -> None:
        # Once nothing below buffers the job, its waiting units are surplus, and go back as such.
        job = self._job(peer, recall.job)
        for borrower in self._placement.holders(job):
            borrower.recall(job)
        self.lenders[peer].asked = None

    def on_close(self, peer: NodeId, close: Close) -> None:
        job = self._books.jobs.get(close.job)
        if job is not None and job.lender == peer:
            self._close(job)

    def vet(self, job: Job) -> None:
        """Decide whether this node may run a borrowed job. Relays are not trusted to have."""
        context, signed, before = self._context, job.offer.manifest, job.refusal
        if signed.record.expires < context.wall:
            job.refusal = "its manifest has expired"
        elif may_submit(
            signed.signer, job.offer.lineage, context.me, context.lineage, context.wall
        ):
            job.refusal = None
        else:
            job.refusal = "no chain of grants leads from here to its submitter"
        if job.refusal is None:
            self._refused.pop(job, None)
        elif job.refusal != before:
            self._refused[job] = None
            context.warn(f"will not run job {job.id}: {job.refusal}")

    def hand_back(self, debt: Debt, units: Ranges, late: bool = False) -> None:
        """Return waiting units, if there is a lender to take them."""
        lender = debt.job.lender
        if units and lender in self.lenders:
            self._books.set_waiting(debt, debt.waiting - units)
            self._context.send(lender, Return(debt.id, units, late))

    def want(self) -> Want:
        pool = self._pool
        if not self.open:
            return Want(grid=bool(pool.neighbours))
        estimate = min(pool.estimate(), limits.UNITS)
        jobs = self._placement.allowances(estimate)
        for job in self._refused:
            jobs[job.id] = 0
        power = min(round(pool.power, 6), limits.UNITS)
        slots, grid = min(pool.slots, limits.UNITS), bool(pool.neighbours)
        # Slots are also idle for a moment between units, which is not worth a message.
        idle = min(round(pool.idle, 6), power) if grid and self._placement.passes_over() else 0.0
        return Want(estimate, jobs, slots, power, grid, idle)

    def report(self) -> None:
        """Tell each lender what the event in hand has changed."""
        for peer, lender in self.lenders.items():
            want = self._want_from(peer)
            if want != lender.asked:  # first, so that what goes back is not lent again
                lender.asked = want
                self._context.send(peer, want)
            self._shed_surplus(peer, want)
        for debt in self._books.restated:
            if debt.job.lender in self.lenders and debt.loans:
                self._context.send(debt.job.lender, Overdue(debt.id, Ranges.of(debt.overdue)))
        for debt in self._books.changed:
            self._follow(debt)

    def _want_from(self, peer: NodeId) -> Want:
        want, jobs = self.want(), self._books.jobs
        for name in [name for name in want.jobs if jobs[name].lender != peer]:
            del want.jobs[name]  # a lender learns nothing of others' jobs
        return want

    def _shed_surplus(self, peer: NodeId, want: Want) -> None:
        books, account = self._books, self._books.accounts[peer]
        for name, allowed in want.jobs.items():
            self._shed(books.jobs[name], account.held.get(name, 0) - allowed)
        if (self._planner.hands_back or not self.open) and account.free_seats(want) < 0:
            for job in list(reversed(books.queue)):
                if job.lender == peer:
                    self._shed(job, account.excess(want, job.id))

    def _shed(self, job: Job, count: int) -> None:
        while count > 0 and job.ready:
            debt = next(reversed(job.ready.values()))
            units = debt.waiting - debt.waiting.first(max(0, len(debt.waiting) - count))
            count -= len(units)
            self.hand_back(debt, units)

    def _follow(self, debt: Debt) -> None:
        """Index a borrowed debt, and see that its waiting units do not outstay their deadline."""
        context, lender = self._context, debt.job.lender
        if lender is None:
            return
        if debt.job.debts.get(debt.id) is not debt:
            self._debts.pop((lender, debt.id), None)
            return
        self._debts[lender, debt.id] = debt
        if not debt.waiting:
            context.agenda.cancel(debt)
        elif debt not in context.agenda:
            left = self._pool.period
            if debt.due is not None:
                left = debt.due - context.now - self._planner.lead_time(debt.job, self._pool)
            context.after(max(left, LINGER), debt, partial(self._expire, debt))

    def _expire(self, debt: Debt) -> None:
        self.hand_back(debt, debt.waiting, late=True)

    def _job(self, peer: NodeId, name: str) -> Job:
        job = self._books.jobs.get(name)
        if job is None or job.lender != peer:
            raise Violation("that job has not been offered")
        return job

    def _jobs_from(self, peer: NodeId) -> list[Job]:
        return [job for job in self._books.jobs.values() if job.lender == peer]

    def _close(self, job: Job) -> None:
        self._refused.pop(job, None)
        self._placement.close(job)
