"""What every checker shares."""

from protocol.fields import JobId

from ..engine.body import Body
from ..engine.observer import Observer
from ..engine.simulation import Simulation


class Breach(Exception):
    """An invariant failed at a node, perhaps over one unit."""

    def __init__(self, body: Body, what: str, job: JobId | None = None, unit: int = 0) -> None:
        super().__init__(what)
        self.body = body
        self.job = job
        self.unit = unit


class Invariant(Observer):
    def __init__(self, simulation: Simulation) -> None:
        self.simulation = simulation
        simulation.observers.add(self)

    def at_limit(self) -> None:
        """The run has ended, by finishing its jobs or by reaching its limit."""

    def at_rest(self) -> None:
        """The jobs have ended, and every node has been up and undisturbed for hours."""
