"""What a node shows its owner."""

from typing import Literal

from msgspec import Struct

from node.store import JobRecord
from protocol.manifests import Manifest


class Status(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    pid: int
    parent: str | None  # while the link is up
    children: list[str]  # whose links are up
    slots: int
    sandbox: str
    web: str | None = None
    addresses: list[str]
    role: str | None
    capacity: int
    estimator: str
    running: int  # busy slots
    holding: int  # borrowed units that are not finished
    outbox: int  # batches of results that have no receipt yet
    received: dict[str, int]  # bytes of blobs since the node started, by peer
    warnings: list[str]


class Units(Struct, frozen=True):
    total: int
    waiting: int
    running: int  # lent, and expected back
    done: int
    failed: int
    cancelled: int


class JobView(Struct, frozen=True):
    id: str
    manifest: Manifest
    submitted: float
    ended: float | None
    state: Literal["waiting", "running", "done", "failed", "cancelled"]
    units: Units

    @classmethod
    def of(cls, record: JobRecord, running: int) -> "JobView":
        """Finished units are counted from the disk, so none is shown that a crash could undo."""
        tally, manifest = record.tally, record.manifest
        running = min(running, tally.unfinished)
        waiting = tally.unfinished - running
        units = Units(tally.total, waiting, running, tally.done, tally.failed, tally.cancelled)
        state = tally.outcome or ("running" if running else "waiting")
        return cls(record.id, manifest, manifest.submitted, record.ended, state, units)


class Draft(Struct, frozen=True):
    """A job whose inputs are still arriving."""

    job: str
    nonce: bytes
    shelf: str
