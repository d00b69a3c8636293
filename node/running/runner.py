"""Runs one job's units in one slot, keeping the sandbox warm between them."""

import math
import os
import sys
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import trio

from node.running import outcomes, program, trees
from node.running.channel import Channel, Lost
from node.running.sandbox import SHARED_MEMORY, WORK, Sandbox
from node.running.tasks import Finished, Setup, Task
from node.running.workspace import Workspace
from protocol import limits

NAP = 0.004  # lets brief units' results gather, so that the daemon does not wake for each
HOLD = 0.012  # how long an outcome waits for others to be reported with
START_TIME = 60.0  # generous, since the owner's own work comes first
GRACE = 3.0  # past the timeout, for the program to report it
REQUEST = 256  # units sent to the program at once
PATH = f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"


class Runner:
    """`folder` becomes the runner's own. One call of `run` at a time."""

    def __init__(self, sandbox: Sandbox, folder: Path, setup: Setup) -> None:
        self._sandbox = sandbox
        self._setup = setup
        self._workspace = Workspace(sandbox, folder, setup)
        self._channel: Channel | None = None
        self._patience = (setup.timeout or math.inf) + GRACE

    async def run(
        self,
        tasks: Sequence[Task],
        budget: float,
        report: Callable[[list[Finished]], Awaitable[None]],
    ) -> None:
        """Runs the tasks in order: always the first, and no other after `budget` seconds.

        A fault ends the batch too, since the next unit would only meet it again. Units go on
        running while `report` does. Cancelling kills every process of the running unit, drops the
        outcomes not yet reported, and leaves the runner usable. So does an exception in `report`,
        which comes out in an exception group.
        """
        outbox = _Outbox()

        async def work() -> None:
            await self._run(deque(tasks), trio.current_time() + budget, outbox.add)
            outbox.close()

        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(work)
                await outbox.deliver(report)
        except BaseException:
            await self._stop()
            raise

    async def aclose(self) -> None:
        """Ends the sandbox and removes the folder, with any spool files left, even if cancelled."""
        await self._stop()
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(self._workspace.remove)

    async def _run(self, tasks: deque[Task], end: float, done: Callable[[Finished], None]) -> None:
        def finish(outcome: Finished) -> None:
            tasks.popleft()
            if outcome.fault:
                tasks.clear()
            done(outcome)

        while tasks:
            began = trio.current_time()
            try:
                channel = await self._warm()
                if self._has_files(tasks[0]):
                    finish(await self._run_with_files(channel, tasks[0]))
                else:
                    await self._run_plain(channel, tasks, end - trio.current_time(), finish)
            except OSError as error:
                await self._stop()
                finish(
                    outcomes.failed(
                        tasks[0], outcomes.fault(error), trio.current_time() - began, fault=True
                    )
                )
            if trio.current_time() >= end:
                return

    def _has_files(self, task: Task) -> bool:
        return bool(task.inputs or task.outputs or self._setup.inputs)

    async def _run_plain(
        self,
        channel: Channel,
        tasks: deque[Task],
        budget: float,
        finish: Callable[[Finished], None],
    ) -> None:
        """Sends a run of tasks that have no files in one request."""
        batch: list[Task] = []
        for task in tasks:
            if len(batch) == REQUEST or self._has_files(task):
                break
            batch.append(task)
        request: object = _request(batch, budget, keep_files=False)
        for task in batch:
            outcome, more = await self._outcome(channel, task, request)
            request = None
            finish(outcome)
            if not more:
                return
            if channel.drained and task is not batch[-1]:
                await trio.sleep(NAP)

    async def _run_with_files(self, channel: Channel, task: Task) -> Finished:
        try:
            await trio.to_thread.run_sync(self._workspace.stage, task.inputs)
        except trees.Unfit as unfit:
            return outcomes.failed(task, str(unfit), 0)
        outcome, _ = await self._outcome(channel, task, _request([task], math.inf, keep_files=True))
        try:
            outputs = await trio.to_thread.run_sync(self._workspace.collect, task.outputs)
            return replace(outcome, outputs=outputs)
        except trees.Unfit as unfit:
            return replace(outcome, error=outcome.error or str(unfit))
        except OSError as error:
            await self._stop()
            return replace(outcome, error=outcomes.fault(error), fault=True)

    async def _outcome(
        self, channel: Channel, task: Task, request: object
    ) -> tuple[Finished, bool]:
        """Sends any request and awaits a task's outcome. Also says whether the program goes on."""
        began = trio.current_time()
        try:
            if request:
                with trio.fail_after(START_TIME):
                    await channel.send(request)
            result = await channel.result(self._workspace.spool, self._patience)
        except (Lost, trio.TooSlowError) as error:
            await self._stop()
            late = isinstance(error, trio.TooSlowError) and self._setup.timeout
            reason = outcomes.timed_out(self._setup) if late else "Its runner died while it ran."
            return outcomes.failed(task, reason, trio.current_time() - began), False
        outcome = outcomes.judge(task, result, self._setup)
        if outcome.fault or result.flags & program.SPENT:
            await self._stop()
            return outcome, False
        return outcome, not result.flags & program.OUT_OF_BUDGET

    async def _warm(self) -> Channel:
        if self._channel and self._channel.alive:
            return self._channel
        await self._stop()
        lent = await trio.to_thread.run_sync(self._workspace.reset)
        scratch = self._workspace.scratch
        places = self._sandbox.places(scratch, lent)
        work = places.scratch / WORK
        env = {
            "PATH": PATH,
            "HOME": places.temporary,
            "TMPDIR": places.temporary,
            "LANG": "C.UTF-8",
        }
        folders = (places.scratch, work, places.temporary, places.scratch / SHARED_MEMORY)
        settings = {
            "env": {name.encode(): os.fsencode(str(value)) for name, value in env.items()}
            | dict(self._setup.env),
            "work": str(work),
            "folders": [str(folder) for folder in folders],
            "timeout": self._setup.timeout,
            "memory": self._setup.memory,
            "stream_limit": limits.STREAM_OUTPUT,
            "free_disk": limits.FREE_DISK,
        }
        start = partial(self._sandbox.start, scratch, lent, self._setup.memory)
        self._channel = channel = await trio.to_thread.run_sync(Channel, start)
        try:
            with trio.fail_after(START_TIME):
                await channel.greet(settings)
        except (Lost, trio.TooSlowError):
            cause = await self._stop() or "it did not answer"
            raise OSError(f"the sandbox would not start ({cause})") from None
        return channel

    async def _stop(self) -> str:
        channel, self._channel = self._channel, None
        return await channel.stop() if channel else ""


class _Outbox:
    """Gathers outcomes that come close together into one report."""

    def __init__(self) -> None:
        self._waiting: list[Finished] = []
        self._news = trio.Event()
        self._closed = trio.Event()

    def add(self, outcome: Finished) -> None:
        self._waiting.append(outcome)
        self._news.set()

    def close(self) -> None:
        self._closed.set()
        self._news.set()

    async def deliver(self, report: Callable[[list[Finished]], Awaitable[None]]) -> None:
        while self._waiting or not self._closed.is_set():
            await self._news.wait()
            with trio.move_on_after(HOLD):
                await self._closed.wait()
            batch, self._waiting, self._news = self._waiting, [], trio.Event()
            if batch:
                await report(batch)


def _request(tasks: Sequence[Task], budget: float, keep_files: bool) -> object:
    return [(list(task.argv), dict(task.env)) for task in tasks], budget, keep_files
