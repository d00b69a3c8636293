"""A job runs only where it may, however the tree has been rearranged meanwhile."""

from ..engine.body import Body
from ..engine.slots import Attempt
from .invariant import Breach, Invariant


class Audiences(Invariant):
    def began(self, body: Body, attempt: Attempt) -> None:
        job = self.simulation.jobs[attempt.job]
        top = job.origin
        while job.scope == "federation" and top.parent and top.machine.role == "member":
            top = top.parent
        if top not in body.node.lineage():
            what = f"it ran a job that must stay at or below {top.name}"
            raise Breach(body, what, attempt.job, attempt.unit)
