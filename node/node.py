"""All that an owner can ask of a running node. Whatever cannot be done raises `Refused`."""

import os
import secrets
import time
from pathlib import Path

import trio

from mesh import Mesh, events
from mesh.directory.directory import entry
from mesh.effects import Explored, Joined
from mesh.rows import TicketRow
from mesh.settings import CLOCK_TOLERANCE
from node.body.assembly import Body
from node.body.shelves import outputs_of
from node.config import Config, remember
from node.folder import Folder
from node.p2p import join_address, local_addresses, split_address
from node.running import Sandbox
from node.store import History, JobRecord, Outcome
from node.views import Draft, JobView, Status
from protocol import limits
from protocol.blobs import Blob
from protocol.errors import Refused
from protocol.grants import Role
from protocol.identity import short
from protocol.manifests import Manifest, job_id
from protocol.messages import Entry
from protocol.tickets import SECRET_SIZE, Ticket

EVERYWHERE = "0.0.0.0:0"


class Node:
    def __init__(
        self, folder: Folder, config: Config, sandbox: Sandbox, body: Body, history: History
    ) -> None:
        self.id = body.driver.mesh.context.me
        self.folder = folder
        self.blobs = body.shelves.store
        self.stopping = trio.Event()
        self._config = config
        self._sandbox = sandbox
        self._body = body
        self._driver = body.driver
        self._history = history
        self._bound: tuple[str, int] | None = None
        self._opening = trio.Lock()
        self._revising = trio.Lock()  # a job is not retried and forgotten at once

    @property
    def _mesh(self) -> Mesh:
        return self._driver.mesh

    def stop(self) -> None:
        self.stopping.set()

    # The federation

    def status(self) -> Status:
        mesh = self._mesh
        work, lineage = mesh.work, mesh.context.lineage
        return Status(
            id=self.id,
            name=self._config.name,
            pid=os.getpid(),
            parent=mesh.parent.linked if self._driver.alive else None,
            children=list(mesh.children.linked) if self._driver.alive else [],
            slots=self._config.slots,
            sandbox=self._sandbox.name,
            addresses=list(self._body.settings.addresses),
            role=lineage[0].role.record.right if lineage else None,
            capacity=mesh.capacity(),
            estimator=self._config.estimator,
            running=len(work.pool.own.runs),
            holding=sum(account.total for account in work.books.accounts.values()),
            outbox=len(work.outbox.parcels),
            received=dict(self._body.shelves.exchange.received),
            warnings=self._warnings(),
        )

    async def nodes(self) -> list[Entry]:
        return list((await self._body.ask(events.Explore(), Explored)).entries)

    def grids(self) -> list[Entry]:
        return [entry(*known) for known in self._mesh.gossip.grids(time.time()).items()]

    async def listen(self, address: str) -> str:
        """Open the node's port, and give `address` with the port that was chosen."""
        host, port = split_address(address)
        self._bound = host, await self._body.host.listen(host, port)
        self._announce()
        return join_address(*self._bound)

    async def invite(self, role: Role, uses: int, lifetime: float) -> Ticket:
        async with self._opening:
            if self._bound is None:
                remember(self.folder, listen=await self.listen(EVERYWHERE))
        self._announce()  # a laptop's addresses change
        secret = secrets.token_bytes(SECRET_SIZE)
        await self._apply(events.Invite(secret, role, uses, lifetime))
        return Ticket(bytes.fromhex(self.id), secret, self._body.settings.addresses)

    def tickets(self) -> list[TicketRow]:
        return list(self._mesh.children.tickets.values())

    async def withdraw(self, ticket: str) -> None:
        await self._apply(events.Withdraw(ticket))

    async def join(self, ticket: Ticket) -> None:
        if refusal := (await self._body.ask(events.Join(ticket), Joined)).refusal:
            raise Refused(refusal)

    async def leave(self) -> None:
        await self._apply(events.Leave())

    # Jobs

    def draft(self) -> Draft:
        nonce = secrets.token_bytes(16)
        job = job_id(self.id, nonce)
        return Draft(job, nonce, self._body.shelves.open_draft(job))

    async def submit(self, manifest: Manifest) -> str:
        job = job_id(self.id, manifest.nonce)
        await self._apply(events.Submit(manifest))
        return job

    async def jobs(self) -> list[JobView]:
        return [self._view(record) for record in await self._history.jobs()]

    async def job(self, name: str) -> JobView:
        return self._view(await self._history.find(name))

    async def changed(self, job: str) -> None:
        """Wait for the next commit that touches a job; if it has ended, only until that shows."""
        if job in self._mesh.work.ledger.pages or not self._driver.alive:
            await self._driver.committed(job)
        else:
            await self._driver.durable()

    async def results(self, job: str, after: int, limit: int) -> list[Outcome]:
        return await self._history.results(job, after, limit)

    def output(self, job: str, blob: Blob) -> Path:
        return self.blobs.path(outputs_of(job), blob.digest)

    async def cancel(self, job: str) -> None:
        await self._apply(events.CancelJob(job))

    async def retry(self, job: str) -> int:
        async with self._revising:
            await self._driver.durable()
            failed = await self._history.failed(job)
            # The job may have ended meanwhile, and then its last count is the one on disk.
            while True:
                record = await self._history.find(job)
                if job in self._mesh.work.ledger.pages or not record.tally.unfinished:
                    break
                await self._driver.durable()
            await self._apply(events.Retry(record.manifest, record.tally, failed))
        return len(failed)

    async def forget(self, job: str) -> None:
        async with self._revising:
            if job in self._mesh.work.ledger.pages:
                raise Refused(f"Job {job} has not ended. Cancel it first, or wait for it.")
            await self._driver.durable()
            self._driver.forget(job)
            await self._driver.durable()
            await self._body.shelves.drop(job)

    async def _apply(self, event: events.Event) -> None:
        self._driver.command(event)
        await self._driver.durable()

    def _view(self, record: JobRecord) -> JobView:
        page = self._mesh.work.ledger.pages.get(record.id)
        return JobView.of(record, page.running if page else 0)

    def _announce(self) -> None:
        assert self._bound is not None
        if self._config.advertise:
            host, port = split_address(self._config.advertise)
            found = [join_address(host, port or self._bound[1])]
        else:
            found = local_addresses(*self._bound)
        addresses = tuple(found[: limits.ADDRESSES])
        if addresses != self._body.settings.addresses:
            self._body.listening(addresses)

    def _warnings(self) -> list[str]:
        mesh, warnings = self._mesh, []
        if self._driver.failure:
            warnings.append(self._driver.failure)
        if (row := mesh.parent.row) and not mesh.parent.linked:
            name = row.contact.name or short(row.contact.id)
            cause = mesh.parent.last_error or "connecting"
            warnings.append(f"Cut off from its parent {name} ({cause}). It keeps trying.")
        skew = mesh.parent.skew(self._driver.now(), time.time())
        if abs(skew) > CLOCK_TOLERANCE:
            side = "ahead of" if skew > 0 else "behind"
            warnings.append(f"The clock is {abs(skew):.0f} s {side} the parent's. Set it right.")
        if not mesh.work.lenders.open:
            warnings.append("The disk is full, so the node declines work until there is room.")
        if self._config.slots and not self._body.settings.runs_for_others:
            warnings.append(
                "No sandbox is in use, so its slots run only this node's own jobs. "
                "Install bubblewrap, or set unsandboxed = true in config.toml."
            )
        if fault := mesh.work.pool.own.last_fault:
            warnings.append(f"The last unit could not be run here: {fault}")
        refused = [job for job in mesh.work.books.jobs.values() if job.refusal]
        warnings += [f"It will not run job {job.id}: {job.refusal}." for job in refused[:3]]
        return warnings
