"""All of a node's borrowers together: what they are good for, and which could take more now.

Everything here is kept up one borrower at a time, so an event costs the same under a thousand
children as under ten.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from sortedcontainers import SortedList

from protocol.identity import NodeId

from ..context import Context
from ..estimators import Estimator
from ..settings import HOUR
from .books import Books
from .borrowers import Borrower, Neighbour
from .slots import Slots

DEFAULT_PERIOD = HOUR


@dataclass(slots=True)
class _Share:
    """What one borrower adds to the totals."""

    weight: float = 0
    slots: int = 0
    power: float = 0.0
    idle: float = 0.0
    place: tuple[float, int, Borrower] | None = None  # among the hungry


class Pool:
    """Estimators read `deadline`, `weight`, `slots`, `power`, `idle`, and the properties."""

    def __init__(self, context: Context, books: Books, estimator: Estimator) -> None:
        self._context = context
        self._books = books
        self._estimator = estimator
        self.own = Slots(context, books, estimator.planner)
        self.neighbours: dict[NodeId, Neighbour] = {}
        self.deadline: float | None = None  # the last that this grid saw
        self.weight: float = 0  # the sum of the estimator's `weigh` over the borrowers
        self.slots = 0  # within reach now
        self.power = 0.0
        self.idle = 0.0  # the part of that power which has nothing to do
        self._shares: dict[Borrower, _Share] = {}
        self._hungry: SortedList[tuple[float, int, Borrower]] = SortedList()
        self._turns = 0

    @property
    def now(self) -> float:
        return self._context.now

    @property
    def period(self) -> float:
        """How long an absent client counts as active."""
        return DEFAULT_PERIOD if self.deadline is None else self.deadline

    @property
    def speed(self) -> float:
        """Of the average slot."""
        return min(max(self.power / self.slots, 1e-6), 1e9) if self.power else 1.0

    @property
    def lent(self) -> int:
        return self._books.live

    @property
    def waiting(self) -> int:
        return self._books.waiting

    def estimate(self) -> int:
        """A lone machine asks for its slots: estimators are for grids."""
        if not self.neighbours:
            return self.own.resources.slots
        return max(0, self._estimator.estimate(self))

    def hungry(self) -> Iterator[Borrower]:
        """The borrowers with a free seat, the planner's favourite first."""
        return (place[2] for place in self._hungry)

    def any_hungry(self) -> bool:
        return bool(self._hungry)

    def saw_deadline(self, deadline: float | None) -> None:
        if deadline is not None and deadline != self.deadline:
            self.deadline = deadline
            self._books.stirred.update(dict.fromkeys(self._shares))

    def reassess(self, borrower: Borrower) -> None:
        share = self._shares.get(borrower) or self._shares.setdefault(borrower, _Share())
        member = borrower is self.own or self.neighbours.get(borrower.id) is borrower
        weight = self._estimator.weigh(borrower, self) if member else 0
        slots = min(borrower.want.slots, borrower.estimate) if borrower.present else 0
        power = slots * borrower.speed
        idle = min(power, borrower.idle)
        self.weight += weight - share.weight
        self.slots += slots - share.slots
        self.power = max(0.0, self.power + (power - share.power)) if self.slots else 0.0
        self.idle = min(max(0.0, self.idle + (idle - share.idle)), self.power)
        share.weight, share.slots, share.power, share.idle = weight, slots, power, idle

        if share.place is not None:
            self._hungry.remove(share.place)
            share.place = None
        if borrower.hungry():
            self._turns += 1
            share.place = (self._estimator.planner.rank(borrower, self), self._turns, borrower)
            self._hungry.add(share.place)

        inactive_at = borrower.last_contact + self.period
        if not member:
            del self._shares[borrower]
        elif weight and not borrower.present and inactive_at > self.now:
            stir = partial(self._books.stirred.setdefault, borrower, None)
            self._context.agenda.set(("inactive", borrower), inactive_at, stir)
