"""Listing a whole federation on request.

Gossip leaves out leaves, so that its cost follows the number of grids. When someone wants to see
every machine, a survey spreads along the tree: each grid answers for itself and its leaves, passes
on the answers of those beyond it, and says when there are no more.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from protocol import limits
from protocol.identity import NodeId
from protocol.messages import Entry, Roster, Survey

from ..context import Context
from ..effects import Explored

PATIENCE = 5.0
OPEN_PER_ASKER = 16


@dataclass(slots=True)
class _Open:
    asker: NodeId | None  # None when it is our own
    awaited: dict[NodeId, None]
    entries: dict[NodeId, Entry] = field(default_factory=dict)


class Surveys:
    def __init__(
        self,
        context: Context,
        nearby: Callable[[], Iterable[Entry]],
        grids: Callable[[], Iterable[NodeId]],
    ) -> None:
        self._context = context
        self._nearby = nearby
        self._grids = grids
        self._open: dict[str, _Open] = {}

    def explore(self) -> None:
        self._begin(self._context.serial(), None)

    def on_survey(self, peer: NodeId, survey: Survey) -> None:
        asked = sum(other.asker == peer for other in self._open.values())
        if survey.id in self._open or asked >= OPEN_PER_ASKER:
            self._context.send(peer, Roster(survey.id, (), last=True))
        else:
            self._begin(survey.id, peer)

    def on_roster(self, peer: NodeId, roster: Roster) -> None:
        survey = self._open.get(roster.id)
        if survey is not None and peer in survey.awaited:
            if roster.last:
                del survey.awaited[peer]
            self._report(roster.id, roster.entries)

    def link_down(self, peer: NodeId) -> None:
        for name, survey in list(self._open.items()):
            if survey.asker == peer:
                self._end(name)
            else:
                self.on_roster(peer, Roster(name, (), last=True))

    def _begin(self, name: str, asker: NodeId | None) -> None:
        onward = dict.fromkeys(peer for peer in self._grids() if peer != asker)
        self._open[name] = _Open(asker, onward)
        for peer in onward:
            self._context.send(peer, Survey(name))
        self._context.after(PATIENCE, ("survey", name), lambda: self._give_up(name))
        self._report(name, tuple(self._nearby()))

    def _give_up(self, name: str) -> None:
        self._open[name].awaited.clear()
        self._report(name, ())

    def _report(self, name: str, entries: tuple[Entry, ...]) -> None:
        survey = self._open[name]
        last = not survey.awaited
        if survey.asker is not None:
            self._context.send(survey.asker, Roster(name, entries, last))
        else:
            for entry in entries[: limits.SURVEY - len(survey.entries)]:
                survey.entries.setdefault(entry.id, entry)
            if last:
                self._context.do(Explored(tuple(survey.entries.values())))
        if last:
            self._end(name)

    def _end(self, name: str) -> None:
        del self._open[name]
        self._context.agenda.cancel(("survey", name))
