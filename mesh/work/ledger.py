"""The origin's part: it opens a job, accepts one result for each unit, and ends it.

The unfinished units of a job are its debts in the books, one for each attempt number. A unit that
is in none is finished, so a second result for it changes nothing. Finished units go to the history
and leave only a count here.
"""

from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from protocol import limits
from protocol.errors import Refused
from protocol.fields import JobId
from protocol.identity import NodeId, short
from protocol.manifests import Manifest, job_id
from protocol.messages import Offer
from protocol.ranges import NONE, Ranges
from protocol.results import Batch

from ..context import Context
from ..effects import Accepted, Opened, Reopened, Tallied
from ..events import Retry
from ..rows import LedgerRow, Tally
from ..settings import MANIFEST_LIFE
from .books import Books
from .entries import Debt, Job
from .placement import Placement
from .pool import Pool
from .progress import Progress
from .suspicion import Suspicion


@dataclass(slots=True)
class Page:
    """One open job."""

    job: Job
    tally: Tally
    suspicion: Suspicion = field(default_factory=Suspicion)
    progress: Progress = field(default_factory=Progress)

    @property
    def running(self) -> int:
        overdue = sum(len(debt.overdue) for debt in self.job.debts.values())
        return len(self.job.out) - overdue


class Ledger:
    def __init__(self, context: Context, books: Books, pool: Pool, placement: Placement) -> None:
        self._context = context
        self._books = books
        self._pool = pool
        self._placement = placement
        self.pages: dict[JobId, Page] = {}

    def submit(self, manifest: Manifest) -> None:
        page = self._open(replace(manifest, submitted=self._context.wall), Tally(manifest.units))
        self._context.effects.history.append(Opened(page.job.id, page.job.manifest))
        self._owe(page, Ranges(1, manifest.units + 1), attempt=1)
        self._record(page)

    def retry(self, retry: Retry) -> None:
        if retry.units:
            name = job_id(self._context.me, retry.manifest.nonce)
            page = self.pages.get(name) or self._open(retry.manifest, retry.tally)
            page.suspicion = Suspicion()
            # The body read these from its history, which may be a little behind.
            units = retry.units
            for debt in page.job.debts.values():
                units -= debt.units()
            self._reopen(page, units)
            self._review_suspects(page)
            self._record(page)

    def cancel(self, name: JobId) -> None:
        if page := self.pages.get(name):
            tally = page.tally
            page.tally = replace(tally, cancelled=tally.cancelled + tally.unfinished)
            self._record(page)

    def accept(self, executor: NodeId, batch: Batch, settled: dict[Debt, Ranges]) -> None:
        """Enter the results of units that have just been taken out of these debts."""
        page = self.pages[batch.job]
        results = {result.unit: result for result in batch.results}
        passed, failed, errors = NONE, NONE, 0
        for debt, units in settled.items():
            good = Ranges.of(unit for unit in units if results[unit].passed)
            bad = units - good
            errors += len(bad)
            if bad and debt.errors < page.job.manifest.retries:
                self._owe(page, bad, debt.attempt + 1, debt.errors + 1)
                bad = NONE
            passed, failed = passed | good, failed | bad
            if final := tuple(results[unit] for unit in good | bad):
                accepted = Accepted(batch.job, executor, debt.errors + 1, final)
                self._context.effects.history.append(accepted)

        tally = page.tally
        page.tally = replace(
            tally, done=tally.done + len(passed), failed=tally.failed + len(failed)
        )
        page.progress.measure([batch.speed * results[unit].seconds for unit in passed])
        self._reopen(page, page.suspicion.hear(executor, passed, errors, failed, self._context.now))
        self._review_suspects(page)
        self._record(page)

    def resume(self, job: Job, tally: Tally) -> None:
        self.pages[job.id] = Page(job, tally)
        self.renew(job)

    def renew(self, job: Job) -> None:
        """Sign the job afresh, with our present lineage."""
        self._books.reoffer(job, self._offer(job.manifest))
        self._placement.update(job)
        self._context.after(MANIFEST_LIFE / 2, ("renew", job.id), partial(self.renew, job))

    def _offer(self, manifest: Manifest) -> Offer:
        context = self._context
        dated = replace(manifest, expires=context.wall + MANIFEST_LIFE)
        try:
            return Offer(context.sign(dated), context.lineage)
        except ValueError as error:
            raise Refused(f"The job is too large: {error}. Move data into input files.") from error

    def _open(self, manifest: Manifest, tally: Tally) -> Page:
        name = job_id(self._context.me, manifest.nonce)
        if name in self.pages:
            raise Refused("That job has already been submitted.")
        if len(self._books.jobs) >= limits.OPEN_JOBS:
            raise Refused(f"This node has {limits.OPEN_JOBS} open jobs. Wait for some to end.")
        job = self._books.open(name, self._offer(manifest), lender=None)
        self._context.after(MANIFEST_LIFE / 2, ("renew", name), partial(self.renew, job))
        self._pool.saw_deadline(manifest.deadline)
        page = self.pages[name] = Page(job, tally)
        return page

    def _owe(self, page: Page, units: Ranges, attempt: int, errors: int = 0) -> None:
        self._books.owe(Debt(page.job, f"{attempt}-{errors}", attempt, errors=errors), units)
        if attempt > page.tally.last_attempt:
            page.tally = replace(page.tally, last_attempt=attempt)

    def _reopen(self, page: Page, units: Ranges) -> None:
        if units:
            # A new attempt number, so that an old failure that arrives again is not counted.
            self._owe(page, units, page.tally.last_attempt + 1)
            page.tally = replace(page.tally, failed=page.tally.failed - len(units))
            self._context.effects.history.append(Reopened(page.job.id, units))

    def _review_suspects(self, page: Page) -> None:
        context, job = self._context, page.job
        aside = page.suspicion.set_aside(context.now)
        if tuple(aside) != job.outlook.avoid:
            for node in aside:
                if node not in job.outlook.avoid:
                    context.warn(f"set {short(node)} aside: it keeps failing job {job.id}")
            job.outlook = replace(job.outlook, avoid=tuple(aside))
            self._placement.update(job)
        if aside:
            review = partial(self._review_suspects, page)
            context.agenda.set(("suspects", job.id), min(aside.values()), review)

    def _record(self, page: Page) -> None:
        context, name = self._context, page.job.id
        context.effects.history.append(Tallied(name, page.tally))
        if page.tally.unfinished:
            context.write(("ledger", name), LedgerRow(name, page.tally))
            return
        del self.pages[name]
        context.write(("ledger", name), None)
        context.agenda.cancel(("renew", name))
        context.agenda.cancel(("suspects", name))
        self._placement.close(page.job)
