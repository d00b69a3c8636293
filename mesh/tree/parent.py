"""A child's side of the tree: joining, reconnecting, renewing and leaving.

A join is one try, which either ends in a welcome or changes nothing. After that the node redials
its parent for as long as it takes, and needs no ticket: the parent knows its key.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from protocol import limits
from protocol.adverts import Contact
from protocol.errors import Refused, Violation
from protocol.grants import Grant
from protocol.identity import NodeId, short
from protocol.messages import Goodbye, Hello, Welcome
from protocol.tickets import Ticket, ticket_id

from ..context import Context
from ..effects import Joined
from ..rows import ParentRow, Row
from ..settings import DAY
from .links import Link, Links
from .trust import ancestry, grant_expiry

FIRST_PAUSE = 0.1
CYCLE = "That would close a cycle: the ticket's node is already below this one."


class Parent:
    def __init__(self, context: Context, links: Links, rows: Iterable[Row]) -> None:
        self._context = context
        self._links = links
        self.row = next((row for row in rows if isinstance(row, ParentRow)), None)
        self.last_error: str | None = None
        self._ticket: Ticket | None = None  # being redeemed
        self._pause = FIRST_PAUSE
        self._linked_at = 0.0
        self._clock_offset: float | None = None  # the parent's wall clock less our own clock
        context.lineage = self.row.lineage if self.row else ()

    @property
    def linked(self) -> NodeId | None:
        """The parent, while its link is up."""
        if self.row and self._links.kind(self.row.contact.id) is Link.PARENT:
            return self.row.contact.id
        return None

    @property
    def ancestors(self) -> tuple[Contact, ...]:
        return self.row.ancestors if self.row else ()

    def skew(self, now: float, wall: float) -> float:
        """How far the wall clock is ahead of the parent's."""
        return 0.0 if self._clock_offset is None else wall - now - self._clock_offset

    def join(self, ticket: Ticket, children: Iterable[NodeId]) -> None:
        if ticket.parent == self._context.me:
            raise Refused("This node issued that ticket itself. Use it on the machine that joins.")
        if ticket.parent in children:
            raise Refused(CYCLE)
        if self._ticket is not None:
            raise Refused("A join is already under way. Wait for it to end.")
        if self.row and self.row.contact.id != ticket.parent:
            name = self.row.contact.name or short(self.row.contact.id)
            raise Refused(f"This node already has a parent, {name}. Run `lendgrid leave` first.")
        if self.row and self.row.ticket == ticket_id(ticket.secret):
            self._context.do(Joined())
            return
        if ticket.parent in self._links.up:
            self._links.hang_up(ticket.parent, "it is joining with a ticket")
        self._ticket = ticket
        self._links.dial(ticket.parent, ticket.addresses, Link.JOINING)

    def leave(self) -> NodeId:
        if self.row is None:
            raise Refused("This node has no parent to leave.")
        parent = self.row.contact.id
        self._keep(None)
        self.last_error = self._clock_offset = None
        if parent in self._links.up:
            self._links.hang_up(parent, "it left", final=True)
        return parent

    def dial(self) -> None:
        if self.row and self._ticket is None and self.row.contact.id not in self._links.up:
            self._links.dial(self.row.contact.id, self.row.contact.addresses, Link.JOINING)

    def greet(self, peer: NodeId) -> None:
        context = self._context
        joining = self._ticket is not None and self._ticket.parent == peer
        if not joining and (self.row is None or self.row.contact.id != peer):
            self._links.hang_up(peer, "it left", final=True)
            return
        accept = context.sign(Grant(peer, "accept", grant_expiry(context.wall)))
        secret = self._ticket.secret if self._ticket else None
        context.send(peer, Hello(accept, context.wall, secret))
        context.after(limits.SILENCE, "welcome", lambda: self._give_up_on(peer))

    def renew(self) -> None:
        if parent := self.linked:
            self.greet(parent)

    def on_welcome(self, peer: NodeId, welcome: Welcome) -> None:
        context = self._context
        path = ancestry(context.me, welcome.lineage)
        if path[1:2] != [peer] or [contact.id for contact in welcome.ancestors] != path[1:]:
            raise Violation("a welcome must lead from its sender to the root")
        if context.me in path[1:]:
            # Two joins crossed. Without this link the rest is a tree again.
            if self.row:
                self._keep(None)
            self._answer_join(CYCLE)
            self._links.hang_up(peer, CYCLE, final=True)
            return

        if self._ticket is not None:
            ticket, addresses = ticket_id(self._ticket.secret), self._ticket.addresses
        else:
            assert self.row is not None
            ticket, addresses = self.row.ticket, self.row.contact.addresses
        # What the parent says of its addresses now may be unreachable from here: keep ours too.
        told = welcome.ancestors[0]
        addresses = tuple(dict.fromkeys(told.addresses + addresses))[: limits.ADDRESSES]
        contact = replace(told, addresses=addresses)
        self._keep(ParentRow(contact, welcome.lineage, welcome.ancestors, ticket))
        self._answer_join(None)

        if self._links.kind(peer) is not Link.PARENT:
            self._links.admit(peer, Link.PARENT)
            self._linked_at = context.now
            context.info(f"linked to its parent {short(peer)}")
        self.last_error = None
        self._clock_offset = welcome.clock - context.now
        context.agenda.cancel("welcome")
        if "renew" not in context.agenda:
            context.after(DAY, "renew", self.renew)

    def on_goodbye(self, goodbye: Goodbye) -> None:
        self._answer_join(goodbye.reason)

    def link_down(self, peer: NodeId, was: Link, cause: str) -> None:
        context = self._context
        if self._ticket is not None and self._ticket.parent == peer:
            where = ", ".join(self._ticket.addresses)
            self._answer_join(
                f"Could not reach the ticket's node at {where} ({cause}). "
                "Check that it is up and that no firewall blocks its port."
            )
        if self.row is None or self.row.contact.id != peer:
            return
        if cause != self.last_error:
            context.warn(f"cut off from its parent: {cause}")
        self.last_error = cause
        longest = context.settings.redial
        if was is Link.PARENT and context.now - self._linked_at > longest:
            self._pause = FIRST_PAUSE
        # Jitter keeps a room of machines from all dialling at once.
        context.after(self._pause * context.random.uniform(0.5, 1), "redial", self.dial)
        self._pause = min(2 * self._pause, longest)

    def _give_up_on(self, peer: NodeId) -> None:
        if self._links.kind(peer) in (Link.JOINING, Link.PARENT):
            self._links.hang_up(peer, "it did not answer")

    def _answer_join(self, refusal: str | None) -> None:
        if self._ticket is not None:
            self._ticket = None
            self._context.do_when_durable(Joined(refusal))

    def _keep(self, row: ParentRow | None) -> None:
        if row != self.row:
            self.row = row
            self._context.write(("parent", ""), row)
            self._context.lineage = row.lineage if row else ()
