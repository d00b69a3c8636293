"""Results on their way to their origins.

The executor and each grid on the way keep a batch until the origin's signed receipt comes back, and
send it again on every new connection. Each origin has a window of its own, so one that is away
holds up no other.
"""

from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field
from functools import partial

from protocol import limits
from protocol.errors import Violation
from protocol.identity import NodeId, short
from protocol.messages import Ack, Results, Unsent
from protocol.ranges import Ranges

from ..context import Context
from ..rows import ParcelRow
from ..settings import PARCEL_LIFE
from .placement import Placement
from .pool import Pool

_Key = tuple[NodeId, str]  # the executor, and its name for the batch
_ENVELOPE = 1024  # about what a lineage and a signature add to a batch
LONGEST_LAG = 10.0  # a slower receipt means that someone was away, and says nothing of the path


@dataclass(slots=True)
class _Lane:
    """The batches for one origin."""

    unsent: dict[_Key, None] = field(default_factory=dict)
    sent: dict[_Key, float] = field(default_factory=dict)  # and when
    bytes_sent: int = 0


class Outbox:
    def __init__(
        self, context: Context, pool: Pool, placement: Placement, lenders: Container[NodeId]
    ) -> None:
        self._context = context
        self._pool = pool
        self._placement = placement
        self._lenders = lenders
        self.parcels: dict[_Key, ParcelRow] = {}
        self._lanes: dict[NodeId, _Lane] = {}
        self._stored: Counter[NodeId | None] = Counter()  # bytes, by the borrower that sent them

    def check_room(self, via: NodeId) -> None:
        if self._stored[via] > limits.STORED_RESULTS:
            raise Violation("too many of its results are waiting here for their origins")

    def add(self, parcel: ParcelRow) -> None:
        """Keep a batch and send it on. One that is already here is sent again."""
        batch = parcel.results.batch
        key = batch.signer, batch.record.id
        if key in self.parcels:
            self._remove(key)
        self.parcels[key] = parcel
        self._stored[parcel.via] += _size(parcel.results)
        self._lanes.setdefault(batch.record.origin, _Lane()).unsent[key] = None
        self._context.write(("parcel", "/".join(key)), parcel)
        expiry = parcel.stored_at + PARCEL_LIFE
        self._context.agenda.set(("parcel", key), expiry, partial(self._remove, key))

    def on_ack(self, _peer: NodeId, ack: Ack) -> None:
        context, receipt = self._context, ack.receipt.record
        key = receipt.executor, receipt.batch
        parcel = self.parcels.get(key)
        if parcel is None:
            return
        origin = parcel.results.batch.record.origin
        if ack.receipt.signer != origin:
            raise Violation("a receipt must be signed by the job's origin")
        sent_at = self._lanes[origin].sent.get(key)
        if sent_at is not None and (lag := context.now - sent_at) < LONGEST_LAG:
            self._placement.lag += 0.2 * (lag - self._placement.lag)
        self._remove(key)
        via = self._pool.neighbours.get(parcel.via or "")
        if via is not None and via.present:
            context.send(via.id, ack)
        if receipt.refusal is not None:
            context.warn(f"{short(origin)} refused results: {receipt.refusal}")

    def unsent(self) -> tuple[Unsent, ...]:
        """What is finished here, for a lender that would otherwise think it lost."""
        finished: dict[tuple[str, int], list[int]] = {}
        for parcel in self.parcels.values():
            batch = parcel.results.batch.record
            units = finished.setdefault((batch.job, batch.attempt), [])
            units.extend(result.unit for result in batch.results)
        return tuple(Unsent(*key, Ranges.of(units)) for key, units in finished.items())

    def link_down(self) -> None:
        for lane in self._lanes.values():
            lane.unsent = dict.fromkeys(lane.sent) | lane.unsent
            lane.sent, lane.bytes_sent = {}, 0

    def clear(self) -> None:
        for key in list(self.parcels):
            self._remove(key)

    def flush(self) -> None:
        context = self._context
        parent = context.lineage[0].parent if context.lineage else None
        if parent is None or parent not in self._lenders:
            return
        for lane in self._lanes.values():
            while lane.unsent and lane.bytes_sent < limits.WINDOW:
                key = next(iter(lane.unsent))
                del lane.unsent[key]
                results = self.parcels[key].results
                lane.sent[key] = context.now
                lane.bytes_sent += _size(results)
                context.send(parent, results)

    def _remove(self, key: _Key) -> None:
        parcel = self.parcels.pop(key)
        origin, size = parcel.results.batch.record.origin, _size(parcel.results)
        lane = self._lanes[origin]
        lane.unsent.pop(key, None)
        if lane.sent.pop(key, None) is not None:
            lane.bytes_sent -= size
        if not lane.sent and not lane.unsent:
            del self._lanes[origin]
        self._stored[parcel.via] -= size
        self._context.write(("parcel", "/".join(key)), None)
        self._context.agenda.cancel(("parcel", key))


def _size(results: Results) -> int:
    return len(results.batch.body) + _ENVELOPE
