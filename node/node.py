"""All that an owner can ask of a running node. Whatever cannot be done raises `Refused`."""

import secrets
import time
from pathlib import Path

import trio

from mesh import Mesh, events
from mesh.directory.directory import entry
from mesh.effects import Explored, Joined
from mesh.rows import TicketRow
from node.body.assembly import Body
from node.body.shelves import outputs_of
from node.config import Config, remember
from node.folder import Folder
from node.grants import grants_of, plan_expulsion
from node.p2p import join_address, local_addresses, split_address
from node.running import Sandbox
from node.status import status_of
from node.store import History, JobRecord, Outcome
from node.views import Draft, Expulsion, Grants, JobView, Status
from protocol import limits
from protocol.blobs import Blob
from protocol.errors import Refused
from protocol.grants import Role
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
        return status_of(self._body, self._config, self._sandbox)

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

    def grants(self) -> Grants:
        return grants_of(self._mesh, time.time())

    async def revoke(self, word: str) -> Expulsion:
        """Expel the node with this name, id or start of an id."""
        survey = await self.nodes()
        expulsion = plan_expulsion(self._mesh, word, survey, time.time())
        await self._apply(events.Revoke(expulsion.node.id))
        return expulsion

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
