"""What a node says of itself."""

from protocol.codec import Record
from protocol.fields import Addresses, Count, Instant, Name
from protocol.grants import Lineage
from protocol.identity import NodeId, Statement


class Resources(Record, frozen=True):
    """What a machine offers."""

    slots: Count = 0
    memory: Count = 0


class Subtree(Record, frozen=True):
    """A node and all that is linked below it."""

    nodes: Count = 1
    slots: Count = 0


class Advert(Statement, frozen=True):
    label = b"advert"

    version: Count
    expires: Instant
    name: Name
    addresses: Addresses = ()
    lineage: Lineage = ()
    resources: Resources = Resources()
    capacity: Count = 0
    subtree: Subtree = Subtree()
    grid: bool = False

    @property
    def parent(self) -> NodeId | None:
        return self.lineage[0].parent if self.lineage else None


class Contact(Record, frozen=True):
    """How to reach a node."""

    id: NodeId
    addresses: Addresses
    name: Name | None = None
