"""The state machine's front door: which rule hears which event, and from whom."""

from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any

from protocol import messages as m
from protocol.adverts import Advert
from protocol.errors import Refused, Violation
from protocol.identity import NodeId, Signed, Signer, short

from . import events as e
from .context import Context
from .directory.gossip import Gossip
from .directory.profile import Profiles
from .directory.surveys import Surveys
from .effects import Effects
from .rows import Row
from .settings import Settings
from .tree.children import Children
from .tree.links import Link, Links
from .tree.parent import Parent
from .work.desk import Desk

_FROM_PARENT = (Link.PARENT,)
_FROM_CHILD = (Link.CHILD,)
_FROM_TREE = (Link.PARENT, Link.CHILD)
_FROM_GRIDS = (Link.PARENT, Link.CHILD, Link.GOSSIP)

# Who may say what, and the rule that hears it. Anything else is a violation.
_MESSAGES: dict[type, tuple[tuple[Link, ...], Callable[["Mesh"], Any]]] = {
    kind: (senders, attrgetter(rule))
    for kind, senders, rule in [
        (m.Hello, (Link.STRANGER, Link.CHILD), "_on_hello"),
        (m.Welcome, (Link.JOINING, Link.PARENT), "_on_welcome"),
        (m.Visit, (Link.STRANGER, Link.VISITING), "gossip.on_visit"),
        (m.Goodbye, tuple(Link), "_on_goodbye"),
        (m.Offer, _FROM_PARENT, "work.borrowing.on_offer"),
        (m.Outlook, _FROM_PARENT, "work.on_outlook"),
        (m.Lend, _FROM_PARENT, "work.borrowing.on_lend"),
        (m.Cancel, _FROM_PARENT, "work.borrowing.on_cancel"),
        (m.Recall, _FROM_PARENT, "work.borrowing.on_recall"),
        (m.Close, _FROM_PARENT, "work.borrowing.on_close"),
        (m.Ack, _FROM_PARENT, "work.outbox.on_ack"),
        (m.Holding, _FROM_CHILD, "work.lending.on_holding"),
        (m.Want, _FROM_CHILD, "work.lending.on_want"),
        (m.Overdue, _FROM_CHILD, "work.lending.on_overdue"),
        (m.Return, _FROM_CHILD, "work.lending.on_return"),
        (m.Results, _FROM_CHILD, "work.on_results"),
        (m.Profile, _FROM_CHILD, "_on_profile"),
        (m.Digest, _FROM_GRIDS, "gossip.on_digest"),
        (m.Pull, _FROM_GRIDS, "gossip.on_pull"),
        (m.Adverts, _FROM_GRIDS, "gossip.on_adverts"),
        (m.Survey, _FROM_TREE, "surveys.on_survey"),
        (m.Roster, _FROM_TREE, "surveys.on_roster"),
    ]
}


class Mesh:
    """One node's share of the federation.

    `rows` are those that earlier incarnations committed, and `seed` must be new to each.
    """

    def __init__(
        self, signer: Signer, settings: Settings, rows: Iterable[Row] = (), seed: int = 0
    ) -> None:
        self._rows = list(rows)
        self.context = context = Context(signer, settings, seed)
        self.links = Links(context, self._link_down)
        self.parent = Parent(context, self.links, self._rows)
        self.children = Children(context, self.links, self.parent, self._rows)
        self.work = Desk(context)
        self.profiles = Profiles(context, self._describe, self._spread)
        self.gossip = Gossip(context, self.links, self.profiles.outbid)
        self.surveys = Surveys(context, self._nearby, self._grids_nearby)

    def handle(self, event: e.Event, now: float, wall: float) -> Effects:
        """Apply one event.

        `now` never goes back, even across restarts, and counts time asleep. `wall` may jump, and
        serves only to date and check what is signed.
        """
        context = self.context
        context.now, context.wall, context.effects = now, wall, Effects()
        place = self.parent.row
        self._apply(event)
        if self.parent.row is not place:
            self._moved()
        self.work.settle()
        context.effects.wake_at = context.agenda.next()
        return context.effects

    def capacity(self) -> int:
        """The most units that this node asks to hold."""
        return _capacity(self.work.borrowing.want())

    def audit(self) -> None:
        self.work.books.audit()

    def _apply(self, event: e.Event) -> None:
        work = self.work
        match event:
            case e.Received():
                self._receive(event.peer, event.message)
            case e.Ran():
                work.delivery.on_ran(event)
            case e.Woken():
                self.context.agenda.run_due(self.context.now)
            case e.Dialled():
                self._dialled(event.peer)
            case e.Disconnected():
                self.links.lost(event.peer, event.cause)
            case e.Started():
                work.restore(self._rows)
                self._rows = []
                self.profiles.publish()
                self.parent.dial()
            case e.Submit():
                work.ledger.submit(event.manifest)
            case e.CancelJob():
                work.ledger.cancel(event.job)
            case e.Retry():
                work.ledger.retry(event)
            case e.Invite():
                self.children.invite(event)
            case e.Withdraw():
                self.children.withdraw(event.ticket)
            case e.Join():
                self.parent.join(event.ticket, self.children.known)
            case e.Leave():
                work.borrowing.disown(self.parent.leave())
                work.outbox.clear()
                self.gossip.part_from_all()
            case e.Explore():
                self.surveys.explore()
            case e.Equipped():
                work.equip(event)
                self.profiles.publish()
            case e.Listening():
                self.context.addresses = event.addresses
                self._moved()
            case e.ClockStepped():
                self.parent.renew()
                self._moved()
            case e.Stopping():
                work.stop()
                for peer in list(self.links.up):
                    self.links.hang_up(peer, "it is shutting down")

    def _receive(self, peer: NodeId, message: m.Message) -> None:
        senders, rule = _MESSAGES[type(message)]
        sender = self.links.kind(peer)
        try:
            if sender not in senders:
                raise Violation(f"{sender.value} may not send {type(message).__name__.lower()}")
            rule(self)(peer, message)
        except Refused as refusal:
            self.links.hang_up(peer, str(refusal))
        except Violation as violation:
            self.context.warn(f"dropped {short(peer)}: {violation}")
            self.links.hang_up(peer, f"protocol violation: {violation}")

    # Links coming and going

    def _dialled(self, peer: NodeId) -> None:
        purpose = self.links.up[peer] = self.links.dialling.pop(peer)
        if purpose is Link.JOINING:
            self.parent.greet(peer)
        else:
            self.gossip.greet(peer)

    def _on_hello(self, peer: NodeId, hello: m.Hello) -> None:
        was_grid = bool(self.children.known)
        self.children.on_hello(peer, hello)
        self.work.lending.enrol(peer, trusted=self.children.known[peer].role == "member")
        if not was_grid:
            self.profiles.publish()

    def _on_welcome(self, peer: NodeId, welcome: m.Welcome) -> None:
        was_linked, place = self.parent.linked, self.parent.row
        self.parent.on_welcome(peer, welcome)
        if self.parent.linked and not was_linked:
            self.work.lender_up(peer)
            if self.parent.row is place:  # otherwise a new advert is about to go out
                assert self.profiles.own is not None
                self.context.send(peer, m.Profile(self.profiles.own))

    def _on_profile(self, peer: NodeId, profile: m.Profile) -> None:
        self.profiles.on_profile(peer, profile.advert)
        advert = profile.advert.record
        self.children.note_slots(peer, advert.subtree.slots)
        if advert.grid:
            self.gossip.learn(profile.advert)
            self.gossip.meet(peer)

    def _on_goodbye(self, peer: NodeId, goodbye: m.Goodbye) -> None:
        sender = self.links.kind(peer)
        if sender is Link.JOINING:
            self.parent.on_goodbye(goodbye)
        self.links.close(peer, goodbye.reason)
        if goodbye.final and sender in (Link.CHILD, Link.STRANGER) and peer in self.children.known:
            self.context.info(f"{short(peer)} left")
            self.children.forget(peer)
            self.work.lending.dismiss(peer)

    def _link_down(self, peer: NodeId, was: Link, cause: str) -> None:
        self.gossip.link_down(peer)
        self.surveys.link_down(peer)
        if was is Link.CHILD:
            self.children.link_down(peer)
            self.profiles.link_down(peer)
            self.work.lending.link_down(peer)
        if was is Link.PARENT:
            self.work.lender_down(peer)
        if was in (Link.PARENT, Link.JOINING):
            self.parent.link_down(peer, was, cause)

    def _moved(self) -> None:
        """Our place, addresses or date changed: renew all that is signed with them."""
        self.children.welcome_all()
        self.work.vet_all()
        self.profiles.publish()

    # What the directory says of this node

    def _describe(self) -> Advert:
        context = self.context
        return Advert(
            version=0,
            expires=0,
            name=context.settings.name,
            addresses=context.addresses,
            lineage=context.lineage,
            resources=self.work.pool.own.resources,
            capacity=self.capacity(),
            grid=bool(self.children.known),
        )

    def _spread(self, advert: Signed[Advert]) -> None:
        if parent := self.parent.linked:
            self.context.send(parent, m.Profile(advert))
        self.gossip.learn(advert)

    def _nearby(self) -> Iterator[m.Entry]:
        yield entry(self.context.me, self.profiles.draft())
        for child, advert in self.profiles.children.items():
            if not advert.grid:
                yield entry(child, advert, _capacity(self.work.pool.neighbours[child].want))

    def _grids_nearby(self) -> Iterator[NodeId]:
        if parent := self.parent.linked:
            yield parent
        yield from (child for child, advert in self.profiles.children.items() if advert.grid)


def entry(node: NodeId, advert: Advert, capacity: int | None = None) -> m.Entry:
    role = advert.lineage[0].role.record.right if advert.lineage else None
    capacity = advert.capacity if capacity is None else capacity
    slots = advert.resources.slots
    return m.Entry(node, advert.name, advert.parent, slots, capacity, role, advert.subtree)


def _capacity(want: m.Want) -> int:
    return max([want.units, *want.jobs.values()])
