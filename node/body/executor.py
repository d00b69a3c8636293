"""Carries out the mesh's runs: fetches inputs, feeds a warm runner, and stores the outputs."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

import trio

from mesh.effects import Start
from mesh.events import Event, Ran
from node.blobs import BlobDenied, Pins
from node.body.packing import pack
from node.body.shelves import Shelves
from node.jobs.tasks import Workbook
from node.p2p import LinkError
from node.running import Finished, Runner, Sandbox
from node.running.outcomes import DISK_FULL
from protocol import limits
from protocol.blobs import Blob
from protocol.errors import Violation
from protocol.results import Result

log = logging.getLogger(__name__)

WARM_FOR = 60.0


class _Fault(Exception):
    """This machine could not run a unit."""


@dataclass(slots=True, eq=False)
class _Bench:
    """What is kept between the runs of one job."""

    workbook: Workbook
    released: bool = False


@dataclass(slots=True, eq=False)
class _Warm:
    bench: _Bench
    runner: Runner
    shared_inputs: Pins
    idle_since: float = 0.0

    async def aclose(self) -> None:
        with self.shared_inputs, trio.CancelScope(shield=True):
            await self.runner.aclose()


class Executor:
    def __init__(
        self,
        tell: Callable[[Event], None],
        shelves: Shelves,
        sandbox: Sandbox,
        scratch: Path,
        slots: int,
    ) -> None:
        self._tell = tell
        self._shelves = shelves
        self._sandbox = sandbox
        self._folders = (scratch / str(number) for number in count())
        self._slots = slots
        self._runs: dict[str, trio.CancelScope] = {}
        self._benches: dict[str, _Bench] = {}
        self._idle: list[_Warm] = []  # the longest idle first
        self.nursery: trio.Nursery

    def start(self, start: Start) -> None:
        if start.job not in self._benches:
            shelves = self._shelves
            shelf = shelves.input_shelf(start.job)
            workbook = Workbook(
                start.manifest,
                partial(shelves.bring_inputs, start.job),
                lambda blob: shelves.store.path(shelf, blob.digest),
            )
            self._benches[start.job] = _Bench(workbook)
        scope = self._runs[start.run] = trio.CancelScope()
        self.nursery.start_soon(self._run, start, self._benches[start.job], scope)

    def stop(self, run: str) -> None:
        self._runs[run].cancel()

    def release(self, job: str) -> None:
        if bench := self._benches.pop(job, None):
            bench.released = True
            self.cool()

    def abandon(self) -> None:
        runs, self._runs = self._runs, {}
        for scope in runs.values():
            scope.cancel()
        for job in list(self._benches):
            self.release(job)

    def cool(self) -> None:
        """Close the runners that are not worth keeping warm."""
        stale = trio.current_time() - WARM_FOR
        for warm in list(self._idle):
            crowded = len(self._idle) + len(self._runs) > self._slots
            if crowded or warm.bench.released or warm.idle_since < stale:
                self._idle.remove(warm)
                self.nursery.start_soon(warm.aclose)

    async def _run(self, start: Start, bench: _Bench, scope: trio.CancelScope) -> None:
        results: tuple[Result, ...] = ()
        fault = None
        try:
            with scope:
                await self._execute(start, bench)
        except* Violation as group:
            # The job makes no sense, here or anywhere.
            error = f"The job cannot run: {_first(group)}."[: limits.TEXT]
            results = tuple(Result(unit, 0, None, error=error) for unit in start.units)
        except* (_Fault, LinkError, BlobDenied, OSError) as group:
            fault = str(_first(group))
        except* Exception:
            log.exception("a run of job %s failed", start.job)
            fault = "an internal error, which is in the log"
        if fault == DISK_FULL:
            await self._shelves.make_room()
        if self._runs.pop(start.run, None):
            self._tell(Ran(start.run, results, fault=fault))

    async def _execute(self, start: Start, bench: _Bench) -> None:
        began = trio.current_time()
        warm = next((warm for warm in reversed(self._idle) if warm.bench is bench), None)
        if warm is None:
            self.cool()
            warm = await self._warm_up(bench)
        else:
            self._idle.remove(warm)
        try:
            with self._shelves.store.pins() as own_inputs:
                tasks = await bench.workbook.tasks(start.units, own_inputs.add)
                budget = max(0.0, start.budget - (trio.current_time() - began))
                await warm.runner.run(tasks, budget, partial(self._report, start))
        finally:
            if bench.released:
                await warm.aclose()
            else:
                warm.idle_since = trio.current_time()
                self._idle.append(warm)

    async def _warm_up(self, bench: _Bench) -> _Warm:
        pins = self._shelves.store.pins()
        try:
            setup = await bench.workbook.setup(pins.add)
            return _Warm(bench, Runner(self._sandbox, next(self._folders), setup), pins)
        except BaseException:
            pins.release()
            raise

    async def _report(self, start: Start, outcomes: list[Finished]) -> None:
        store = self._shelves.store
        shelf = self._shelves.output_shelf(start.job, start.manifest.origin)

        async def shelve(source: Path) -> Blob:
            blob = await store.add_file(shelf, source)
            pins.add(store.path(shelf, blob.digest))
            return blob

        with store.pins() as pins:  # until a parcel names the blobs
            results = [await pack(each, shelve) for each in outcomes if not each.fault]
            if results and start.run in self._runs:
                self._tell(Ran(start.run, tuple(results), final=False))
        for outcome in outcomes:
            if outcome.fault:
                raise _Fault(outcome.error)


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
