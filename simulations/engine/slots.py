"""A machine's slots. They keep time by its awake clock, so a unit resumes after sleep."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from mesh.effects import Start
from mesh.events import Ran
from protocol.fields import JobId
from protocol.results import Result

from ..chance import uniform

if TYPE_CHECKING:
    from .body import Body

Ending = Literal["passed", "failed", "stopped", "lost"]
_INSTANT = 1e-6


@dataclass(slots=True, eq=False)
class Attempt:
    run: str
    job: JobId
    unit: int
    computes_from: float  # once its input is there
    seconds: float  # that it needs; once it has ended, that it used
    ending: Ending | None = None


@dataclass(slots=True, eq=False)
class _Run:
    start: Start
    units: Iterator[int]
    budget_ends: float
    attempt: Attempt | None = None


class Slots:
    __slots__ = ("_body", "_finished", "runs")

    def __init__(self, body: "Body") -> None:
        self._body = body
        self._finished = 0
        self.runs: dict[str, _Run] = {}

    def start(self, start: Start) -> None:
        run = _Run(start, iter(start.units), self._body.awake_time() + start.budget)
        self.runs[start.run] = run
        self._begin(run, next(run.units))

    def stop(self, name: str, fault: str | None = None) -> None:
        if run := self.runs.pop(name, None):
            self._end(run, "lost" if fault else "stopped")
            self._body.later(0, self._body.tell, Ran(name, fault=fault))

    def crash(self) -> None:
        for run in self.runs.values():
            self._end(run, "lost")
        self.runs.clear()

    def unfinished(self) -> float:
        """What the attempts in hand have computed so far."""
        return sum(self._computed(run.attempt) for run in self.runs.values() if run.attempt)

    def _computed(self, attempt: Attempt) -> float:
        return min(max(self._body.awake_time() - attempt.computes_from, 0.0), attempt.seconds)

    def _begin(self, run: _Run, unit: int) -> None:
        body, simulation = self._body, self._body.simulation
        job = simulation.jobs[run.start.job]
        size = job.input[unit - 1]
        fetching = simulation.network.transfer(size, job.origin, body.node) if size else 0.0
        seconds = job.gflop[unit - 1] / body.node.gflops
        run.attempt = Attempt(
            run.start.run, run.start.job, unit, body.awake_time() + fetching, seconds
        )
        for began in body.observers.began:
            began(body, run.attempt)
        body.later(fetching + seconds, self._finish, run)

    def _finish(self, run: _Run) -> None:
        body, attempt = self._body, run.attempt
        if attempt is None:
            return
        if (slept := attempt.computes_from + attempt.seconds - body.awake_time()) > _INSTANT:
            body.later(slept, self._finish, run)
            return
        self._finished += 1
        rate = body.node.machine.error_rate
        failed = rate > 0 and uniform(body.node.seed, "error", self._finished) < rate
        self._end(run, "failed" if failed else "passed")
        following = next(run.units, None) if body.awake_time() < run.budget_ends else None
        if following is None:
            del self.runs[attempt.run]
        else:
            self._begin(run, following)
        result = Result(attempt.unit, attempt.seconds, exit_code=int(failed))
        body.tell(Ran(attempt.run, (result,), final=following is None))

    def _end(self, run: _Run, ending: Ending) -> None:
        attempt, run.attempt = run.attempt, None
        assert attempt
        attempt.ending = ending
        if ending not in ("passed", "failed"):
            attempt.seconds = self._computed(attempt)
        for ended in self._body.observers.ended:
            ended(self._body, attempt)
