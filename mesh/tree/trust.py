"""What a chain of grants allows.

Signatures were checked on arrival. What is left is whether the edges join up, are in date, and
lead the right way.
"""

from protocol.grants import Lineage
from protocol.identity import NodeId

from ..settings import DAY, GRANT_LIFE

ANY_TIME = float("-inf")


def ancestry(
    node: NodeId, lineage: Lineage, at: float = ANY_TIME, members_only: bool = False
) -> list[NodeId]:
    """`node` and its ancestors, nearest first, as far as `lineage` proves them at a wall time."""
    path = [node]
    for edge in lineage:
        if edge.child != path[-1] or edge.expires < at:
            break
        if members_only and edge.role.record.right != "member":
            break
        path.append(edge.parent)
    return path


def may_submit(
    submitter: NodeId, theirs: Lineage, executor: NodeId, ours: Lineage, at: float
) -> bool:
    """Whether a chain leads up from the executor, then down through members to the submitter."""
    accepted = ancestry(executor, ours, at)
    return any(node in accepted for node in ancestry(submitter, theirs, at, members_only=True))


def related(other: NodeId, theirs: Lineage, me: NodeId, ours: Lineage, at: float) -> bool:
    """Whether `other` was in my federation at a wall time."""
    mine = ancestry(me, ours)
    return any(node in mine for node in ancestry(other, theirs, at))


def grant_expiry(wall: float) -> float:
    """The same all day, so that a reconnect repeats a grant and nothing below needs telling."""
    return (wall // DAY + 1) * DAY + GRANT_LIFE
