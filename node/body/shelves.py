"""Where each job's blobs are kept, who may read them, and when they go.

    job-JOB         the inputs of a job submitted here     until it is forgotten
    out-JOB         its outputs                            until it is forgotten
    from-SUBMITTER  borrowed inputs, a cache               while there is room
    via-JOB         outputs on their way to the origin     until their receipt

A borrower may read inputs only while it holds a lease, and only those that the job's submitter has
supplied: a cache is not shared between submitters, so knowing a hash gives no access.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from mesh import Mesh
from mesh.rows import ParcelRow, Row
from node.blobs import BlobDenied, BlobExchange, BlobStore
from node.body.conversation import Fetch
from node.body.network import Network
from node.p2p import Connection, LinkError, Stream
from protocol.blobs import Blob
from protocol.errors import Violation
from protocol.identity import NodeId
from protocol.messages import Results

GRACE = 60.0  # for a blob to be named by the result that is bringing it
DRAFT_LIFE = 6 * 3600.0  # for the rest of a job to be uploaded


def inputs_of(job: str) -> str:
    return f"job-{job}"


def outputs_of(job: str) -> str:
    return f"out-{job}"


class Shelves:
    def __init__(self, store: BlobStore, me: NodeId, mesh: Callable[[], Mesh]) -> None:
        self.store = store
        self.exchange = BlobExchange(store)
        self._me = me
        self._mesh = mesh
        self._drafts: dict[str, float] = {}
        self.network: Network

    def open_draft(self, job: str) -> str:
        self._drafts[job] = time.monotonic()
        return inputs_of(job)

    def input_shelf(self, job: str) -> str:
        held = self._mesh().work.books.jobs.get(job)
        if held is None:
            raise BlobDenied("the job has ended")
        return inputs_of(job) if held.lender is None else f"from-{held.offer.manifest.signer}"

    def output_shelf(self, job: str, origin: NodeId) -> str:
        return outputs_of(job) if origin == self._me else f"via-{job}"

    async def bring_inputs(self, job: str, blobs: Sequence[Blob]) -> None:
        """Make inputs local. Raises `LinkError`, `BlobDenied` or `OSError`."""
        shelf = self.input_shelf(job)
        lender = self._mesh().work.books.jobs[job].lender
        missing = [blob for blob in blobs if not self.store.has(shelf, blob.digest)]
        if missing and lender is None:
            raise BlobDenied("an input is missing from the origin's folder")
        if missing and lender is not None:
            try:
                await self.exchange.fetch(self.network.connection(lender), job, shelf, blobs)
            except Violation as violation:
                raise BlobDenied(str(violation)) from violation  # the lender's fault, not the job's
        for blob in blobs:
            self.store.touch(shelf, blob.digest)

    def collect(self, connection: Connection, results: Results) -> Fetch | None:
        batch, work = results.batch.record, self._mesh().work
        blobs = batch.blobs()
        needed = batch.origin != self._me or batch.job in work.ledger.pages
        borrower = self.network.is_current(connection) and work.pool.borrower(connection.peer)
        if not (blobs and needed and borrower):
            return None
        shelf = self.output_shelf(batch.job, batch.origin)
        return partial(self.exchange.fetch, connection, batch.job, shelf, blobs)

    def is_whole(self, row: Row) -> bool:
        """False for a stored batch that has lost a blob, and so could never be delivered."""
        if not isinstance(row, ParcelRow):
            return True
        batch = row.results.batch.record
        shelf = self.output_shelf(batch.job, batch.origin)
        return all(self.store.has(shelf, blob.digest) for blob in batch.blobs())

    async def serve(self, stream: Stream) -> None:
        if self.network.is_current(stream.connection):
            await self.exchange.serve(stream, partial(self._locate, stream.connection.peer))

    async def drop(self, job: str) -> None:
        await self.store.drop(inputs_of(job))
        await self.store.drop(outputs_of(job))

    async def tidy(self, own_jobs: set[str], cache_size: int) -> None:
        self._drafts = {
            job: opened
            for job, opened in self._drafts.items()
            if opened > time.monotonic() - DRAFT_LIFE
        }
        caches = []
        for shelf in self.store.shelves():
            kind, _, name = shelf.partition("-")
            work = self._mesh().work
            if kind == "from":
                caches.append(shelf)
            elif kind == "via":
                batches = (parcel.results.batch.record for parcel in work.outbox.parcels.values())
                keep = {b.digest for batch in batches if batch.job == name for b in batch.blobs()}
                await self.store.sweep(shelf, keep, GRACE)
                if name not in self._mesh().work.books.jobs:
                    self.store.drop_if_empty(shelf)
            elif name not in own_jobs and name not in self._drafts and name not in work.books.jobs:
                await self.store.drop(shelf)
        in_use = {self.input_shelf(job) for job in self._mesh().work.books.jobs}
        await self.store.trim(caches, cache_size, spare=in_use)

    async def _locate(self, peer: NodeId, job: str, blob: Blob) -> Path | None:
        mesh = self._mesh()
        borrower = mesh.work.pool.borrower(peer)
        if borrower and any(loan.debt.job.id == job for loan in borrower.loans.values()):
            shelf = self.input_shelf(job)
            try:
                await self.bring_inputs(job, [blob])
            except (LinkError, OSError):
                return None
            return self.store.path(shelf, blob.digest)
        if any(batch.job == job for batch in mesh.work.outbox.bound_for(peer)):
            return self.store.path(f"via-{job}", blob.digest)
        return None
