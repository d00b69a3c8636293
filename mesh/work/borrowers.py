"""Whatever takes units from this node. The same rules lend to a child and to the node's slots."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from protocol import limits
from protocol.fields import JobId
from protocol.identity import NodeId
from protocol.messages import Cancel, Close, Lend, Offer, Outlook, Recall, Want
from protocol.ranges import Ranges

from .entries import Job, Loan

if TYPE_CHECKING:
    from ..context import Context

_ROUNDING = 1e-9
NOTHING = Want()
BENCHMARK_ERROR = 0.25  # how far a benchmark tends to be from a machine's speed at a real job
MOST_EVIDENCE = 32  # so that a machine that changes is believed
SURPRISE = 10  # the most that one result can say


class Account:
    """What a borrower holds, measured against its `Want`.

    Both ends of a link keep one and do the same sums, so a borrower never hands back as surplus
    what its lender would send again. The estimate counts *seats*. A long unit fills one; the
    units of a job with a larger figure in `Want.jobs` share them.
    """

    __slots__ = ("held", "total")

    def __init__(self) -> None:
        self.held: dict[JobId, int] = {}
        self.total = 0

    def add(self, job: JobId, count: int) -> None:
        self.total += count
        if held := self.held.get(job, 0) + count:
            self.held[job] = held
        else:
            self.held.pop(job, None)

    def free_seats(self, want: Want) -> float:
        free = float(want.units - self.total)
        for job, allowed in want.jobs.items():
            if allowed > want.units:
                free += self.held.get(job, 0) * (1 - want.units / allowed)
        return free if abs(free) > _ROUNDING else 0.0

    def room(self, want: Want, job: JobId) -> int:
        """How many more units of a job fit. Any part of a seat admits a unit."""
        fitting = math.ceil(self.free_seats(want) * _per_seat(want, job) - _ROUNDING)
        return max(0, min(want.jobs.get(job, want.units) - self.held.get(job, 0), fitting))

    def excess(self, want: Want, job: JobId) -> int:
        """How many units of a job would free the whole seats that are held beyond the estimate."""
        return math.floor(math.floor(-self.free_seats(want)) * _per_seat(want, job))


def _per_seat(want: Want, job: JobId) -> float:
    return max(1, want.jobs.get(job, 0) / want.units) if want.units else 1


@dataclass(slots=True)
class Track:
    """What a lender has seen of a borrower since the lender started."""

    since: float  # when it last came or went
    delivered: int = 0
    timed: int = 0
    turnaround: float = 0.0  # the mean time from lending a unit to its result
    pace: float = 1.0  # its run times, over what its benchmark promises
    _evidence: float = 1.0  # for that pace; the benchmark counts as 1

    def time(self, count: int, turnaround: float) -> None:
        self.timed += count
        self.turnaround += (turnaround - self.turnaround) * count / self.timed

    def clock(self, pace: float, spread: float) -> None:
        """Learn from a result. The more a job's units vary, the less one of them says."""
        weight = (BENCHMARK_ERROR / max(spread, BENCHMARK_ERROR / 2)) ** 2
        self._evidence = min(self._evidence + weight, MOST_EVIDENCE)
        surprise = min(max(pace / self.pace, 1 / SURPRISE), SURPRISE)
        self.pace = min(max(self.pace * surprise ** (weight / self._evidence), 1e-3), 1e3)


class Borrower:
    """Estimators read `want`, `present`, `track` and `overdue`, and the properties."""

    def __init__(self, context: Context, name: NodeId) -> None:
        self._context = context
        self.id = name
        self.want = NOTHING
        self.present = False
        self.track = Track(context.now)
        self.loans: dict[str, Loan] = {}
        self.account = Account()
        self.overdue = 0

    @property
    def estimate(self) -> int:
        """How many units it last asked to hold."""
        return self.want.units

    @property
    def speed(self) -> float:
        """Of its average slot: its own word, corrected by its run times."""
        claimed = self.want.power / self.want.slots if self.want.slots and self.want.power else 1.0
        claimed = min(max(claimed, 1e-6), 1e9)
        # In steps of a tenth, so that lenders hear of real changes only.
        return claimed / 1.1 ** round(math.log(self.track.pace, 1.1))

    @property
    def expected(self) -> int:
        """How many of the units that it holds are not overdue."""
        return self.account.total - (0 if self.want.grid else self.overdue)

    @property
    def idle(self) -> float:
        """The power of its slots that have nothing to do."""
        free = self.want.slots - self.account.total
        return self.want.idle if self.want.grid else max(0, free) * self.speed

    @property
    def last_contact(self) -> float:
        return self._context.now if self.present else self.track.since

    def burden(self, loan: Loan) -> int:
        """An overdue unit still fills a machine's slot; a grid has other machines."""
        return len(loan.live if self.want.grid else loan.units)

    @property
    def credit(self) -> int:
        """The most that it may hold, whatever it asks for."""
        return limits.UNITS

    def may_have(self, job: Job) -> bool:
        """Whether it may see the job at all."""
        return True

    def hungry(self) -> bool:
        raise NotImplementedError

    def room(self, job: Job) -> int:
        """How many units of the job it could take now."""
        raise NotImplementedError

    def lease_size(self, job: Job) -> int:
        return limits.LEASE_UNITS

    def hand(self, loan: Loan) -> None:
        raise NotImplementedError

    def withdraw(self, loan: Loan, units: Ranges) -> None:
        """Called while the loan still holds these units."""
        raise NotImplementedError

    def recall(self, job: Job) -> None:
        raise NotImplementedError

    def update(self, job: Job) -> None:
        """The job's offer or outlook has changed."""

    def close(self, job: Job) -> None:
        raise NotImplementedError


class Neighbour(Borrower):
    """A borrower at the other end of a link."""

    def __init__(self, context: Context, name: NodeId) -> None:
        super().__init__(context, name)
        self.trusted = True  # it is not a volunteer
        self.in_date = True  # its grants are, so its results can be accepted
        self.outside = False  # it is the parent or a guest, and so not of this subtree
        self.told: dict[JobId, tuple[Offer | None, Outlook | None]] = {}  # on this connection
        self.pause = 0.0  # in lending to it, after it gave back what it had asked for
        self._recalled = False

    @property
    def credit(self) -> int:
        """A volunteer's want is only a claim: what it may hold grows with what it delivers."""
        if not self.in_date:
            return 0
        return limits.UNITS if self.trusted else limits.UNPROVEN_UNITS + 4 * self.track.delivered

    @property
    def estimate(self) -> int:
        return min(self.want.units, self.credit)

    def may_have(self, job: Job) -> bool:
        manifest = job.manifest
        if self.id in (job.lender, manifest.origin):  # work never moves back toward its origin
            return False
        return (self.trusted or manifest.on == "anyone") and not (
            self.outside and manifest.scope == "subtree"
        )

    def on_want(self, want: Want) -> None:
        self.want = want
        self._recalled = False
        if self.pause:
            self.pause = 0.0
            self._context.agenda.cancel(("pause", self))

    def hungry(self) -> bool:
        if not self.present or self.account.total >= self.credit:
            return False
        if self.pause and ("pause", self) in self._context.agenda:
            return False
        return self.account.free_seats(self.want) > 0

    def room(self, job: Job) -> int:
        return max(0, min(self.account.room(self.want, job.id), self.credit - self.account.total))

    def hand(self, loan: Loan) -> None:
        debt, loan.asked = loan.debt, self.want
        self._tell(debt.job)
        deadline = None if loan.due is None else max(0.0, loan.due - self._context.now)
        lend = Lend(loan.id, loan.units, debt.job.id, debt.attempt, deadline, loan.copy)
        self._context.send(self.id, lend)

    def withdraw(self, loan: Loan, units: Ranges) -> None:
        now = self._context.now
        if loan.due is not None and loan.due <= now:
            # Or a borrower that is always overtaken by a copy would never be seen to be late.
            self.track.time(len(units), now - loan.lent_at)
        if self.present:
            self._context.send(self.id, Cancel(loan.id, units))

    def recall(self, job: Job) -> None:
        if job.id in self.told and job.id in self.want.jobs and not self._recalled:
            self._recalled = True
            self._context.send(self.id, Recall(job.id))

    def update(self, job: Job) -> None:
        # A machine has no use for the outlook until its next lease.
        if job.id in self.told and (self.want.grid or self.told[job.id][0] is not job.offer):
            self._tell(job)

    def close(self, job: Job) -> None:
        if self.told.pop(job.id, None):
            self._context.send(self.id, Close(job.id))

    def _tell(self, job: Job) -> None:
        offer, outlook = self.told.get(job.id) or (None, Outlook(job.id))
        if offer is not job.offer:
            self._context.send(self.id, job.offer)
        if outlook != job.outlook:
            self._context.send(self.id, job.outlook)
        self.told[job.id] = job.offer, job.outlook
