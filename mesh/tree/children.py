"""A parent's side of the tree: tickets, admission, and each child's lineage."""

from collections.abc import Iterable

from msgspec.structs import replace

from protocol import limits
from protocol.adverts import Contact
from protocol.errors import Refused, Violation
from protocol.grants import Edge, Grant
from protocol.identity import NodeId, Signed, short
from protocol.messages import Hello, Welcome
from protocol.tickets import ticket_id

from ..context import Context
from ..effects import Send
from ..events import Invite
from ..rows import ChildRow, Row, TicketRow
from ..settings import DAY
from .links import Link, Links
from .parent import CYCLE, Parent
from .trust import ancestry, grant_expiry

# An expired ticket is kept this long, so that its holder is told why it fails.
TICKET_MEMORY = 30 * DAY


class Children:
    def __init__(self, context: Context, links: Links, parent: Parent, rows: Iterable[Row]) -> None:
        self._context = context
        self._links = links
        self._parent = parent
        self.known: dict[NodeId, ChildRow] = {}
        self.tickets: dict[str, TicketRow] = {}
        self.linked: dict[NodeId, Signed[Grant]] = {}  # with each one's acceptance of us
        for row in rows:
            if isinstance(row, ChildRow):
                self.known[row.id] = row
            elif isinstance(row, TicketRow):
                self.tickets[row.id] = row

    def invite(self, invite: Invite) -> None:
        wall = self._context.wall
        if len(self._context.lineage) >= limits.DEPTH:
            raise Refused(f"The tree is already {limits.DEPTH} deep here. Invite from higher up.")
        oldest = next(iter(self.tickets.values()), None)
        if oldest and oldest.expires + TICKET_MEMORY < wall:
            self.withdraw(oldest.id)
        expires = wall + invite.lifetime
        self._keep_ticket(TicketRow(ticket_id(invite.secret), invite.role, invite.uses, expires))

    def withdraw(self, prefix: str) -> None:
        matches = [name for name in self.tickets if prefix and name.startswith(prefix)]
        if len(matches) != 1:
            count = "More than one ticket" if matches else "No ticket"
            raise Refused(f"{count} has an id that starts with {prefix!r}. List the tickets first.")
        del self.tickets[matches[0]]
        self._context.write(("ticket", matches[0]), None)

    def on_hello(self, peer: NodeId, hello: Hello) -> None:
        """Admit a child or renew its grant. Raises `Refused` with what to tell it."""
        accept = hello.accept
        if accept.signer != peer or accept.record.right != "accept":
            raise Violation("a hello must carry its sender's acceptance")
        if accept.record.subject != self._context.me:
            raise Violation("the acceptance names another parent")
        if peer in ancestry(self._context.me, self._context.lineage):
            raise Refused(CYCLE)
        if hello.secret is not None:
            self._redeem(peer, ticket_id(hello.secret))
        if peer not in self.known:
            raise Refused("The parent does not know this node. Join with a new ticket.")
        if peer not in self.linked:
            self._links.admit(peer, Link.CHILD)
        self.linked[peer] = accept
        self._welcome(peer)

    def welcome_all(self) -> None:
        for peer in list(self.linked):
            self._welcome(peer)

    def note_slots(self, peer: NodeId, slots: int) -> None:
        if self.known[peer].slots != slots:
            self._keep_child(replace(self.known[peer], slots=slots))

    def link_down(self, peer: NodeId) -> None:
        del self.linked[peer]

    def forget(self, peer: NodeId) -> None:
        del self.known[peer]
        self._context.write(("child", peer), None)

    def _redeem(self, peer: NodeId, name: str) -> None:
        if peer in self.known and self.known[peer].ticket == name:
            return
        ticket = self.tickets.get(name)
        remedy = "Ask for a new one from `lendgrid invite`."
        if ticket is None:
            raise Refused(f"The parent does not know this ticket, or has withdrawn it. {remedy}")
        if ticket.expires < self._context.wall:
            raise Refused(f"The ticket has expired. {remedy}")
        if ticket.uses <= 0:
            raise Refused(f"The ticket is spent: it has been used as often as it may. {remedy}")
        self._keep_ticket(replace(ticket, uses=ticket.uses - 1))
        self._keep_child(ChildRow(peer, ticket.role, name))
        self._context.info(f"{short(peer)} joined as a {ticket.role}")

    def _welcome(self, peer: NodeId) -> None:
        context = self._context
        if len(context.lineage) >= limits.DEPTH:
            self._links.hang_up(peer, f"The tree may be at most {limits.DEPTH} deep.")
            return
        role = context.sign(Grant(peer, self.known[peer].role, grant_expiry(context.wall)))
        lineage = (Edge(role, self.linked[peer]), *context.lineage)
        me = Contact(context.me, context.addresses, context.settings.name)
        # Only once the ticket's use is on disk, or a crash would let it be used again.
        welcome = Welcome(lineage, (me, *self._parent.ancestors), context.wall)
        context.do_when_durable(Send(peer, welcome))

    def _keep_ticket(self, row: TicketRow) -> None:
        self.tickets[row.id] = row
        self._context.write(("ticket", row.id), row)

    def _keep_child(self, row: ChildRow) -> None:
        self.known[row.id] = row
        self._context.write(("child", row.id), row)
