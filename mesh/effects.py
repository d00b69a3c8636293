"""What the mesh asks of a body."""

from typing import Literal

from msgspec import Struct, field

from protocol.fields import JobId
from protocol.identity import NodeId
from protocol.manifests import Manifest
from protocol.messages import Entry, Message
from protocol.ranges import Ranges
from protocol.results import Result

from .rows import Row, RowKey, Tally


class Send(Struct, frozen=True):
    """Goes out on the connection that is up when the effect is returned, or not at all."""

    peer: NodeId
    message: Message


class Dial(Struct, frozen=True):
    peer: NodeId
    addresses: tuple[str, ...]


class Admit(Struct, frozen=True):
    """The peer is no stranger: lift the limits on its connection."""

    peer: NodeId


class Hangup(Struct, frozen=True):
    """Close the connection after what has been sent, and pass on nothing more from it."""

    peer: NodeId


class Start(Struct, frozen=True):
    """Run units in order in one slot: the first for sure, the others while `budget` lasts."""

    run: str
    job: JobId
    manifest: Manifest
    units: Ranges
    budget: float


class Stop(Struct, frozen=True):
    run: str


class Release(Struct, frozen=True):
    """The job is gone from this node: its warm runners can go too."""

    job: JobId


class Joined(Struct, frozen=True):
    refusal: str | None = None


class Explored(Struct, frozen=True):
    entries: tuple[Entry, ...]


class Note(Struct, frozen=True):
    """A line for the log."""

    level: Literal["info", "warning"]
    text: str


Action = Send | Dial | Admit | Hangup | Start | Stop | Release | Joined | Explored | Note


# An origin's history: written with the rows, read by users, and never restored into the mesh.


class Opened(Struct, frozen=True):
    job: JobId
    manifest: Manifest


class Accepted(Struct, frozen=True):
    """The final results of these units."""

    job: JobId
    executor: NodeId
    attempts: int  # that ended in a result, since the units were opened or reopened
    results: tuple[Result, ...]


class Reopened(Struct, frozen=True):
    """These failed units are to run again."""

    job: JobId
    units: Ranges


class Tallied(Struct, frozen=True):
    job: JobId
    tally: Tally


Chronicle = Opened | Accepted | Reopened | Tallied


class Effects(Struct):
    """The mesh's whole answer to one event.

    A body commits `writes` and `history` atomically, and never before those of an earlier event.
    It does `now` at once, and `durable` only when all that was written so far is committed.
    """

    writes: dict[RowKey, Row | None] = field(default_factory=dict)  # None deletes
    history: list[Chronicle] = field(default_factory=list)
    now: list[Action] = field(default_factory=list)
    durable: list[Action] = field(default_factory=list)
    wake_at: float | None = None  # replaces the earlier request
