"""The chaos run: faults while users keep submitting, then calm, and then the checks."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from random import Random

import lendgrid
from tests.chaos import PATIENCE, checks, faults, jobs
from tests.chaos.site import Machine, Site
from tests.chaos.users import User

USERS = {"root": None, "a": None, "b1": None, "c2": None, "a1": "b"}  # and where each places jobs
AT_ONCE = 4
GAP = 3.0  # the longest between two faults
BRIEF = (0.2, 5.0)
LONG = (21.0, 30.0)  # past the silence after which a link is given up
LONG_EVERY = 11  # faults
THOROUGH = 200  # faults, by when every kind of job and of effect must have been seen
EFFECTS = {
    "starts": " is up: ",
    "links to a parent": "linked to its parent",
    "to a foster parent": "linked to a foster parent",
    "failed commits": "cannot write its database",
    "runs that could not go on": "could not run job",
}


@dataclass
class Fault:
    kind: Callable
    machine: Machine
    harm: AbstractContextManager
    until: float


class Storm:
    def __init__(self, stack, folder, seed, say):
        self.site = site = Site(stack, folder)
        self.complaints = []
        self._random = Random(seed)
        self._say = say
        self._users = [
            User(name, lendgrid.Client(site.machines[name].node.folder, at), seed, site.stamps.path)
            for name, at in USERS.items()
        ]
        for user in self._users:
            stack.callback(user.leaving.set)
        self._active = []
        self._dealt = Counter()  # by kind and level
        self._overlapping = 0

    def run(self, total):
        self.site.start()
        idle = self.site.idle_descriptors()
        for user in self._users:
            user.start()
        kinds = faults.endless(self._random)
        for number in range(1, total + 1):
            # Each has its own dice, so that what one finds cannot change the next.
            if not self._deal(number, next(kinds), Random(self._random.random())):
                self.complaints.append(f"No node had work for {PATIENCE:.0f} s.")
                break
        self._wait(lambda: not self._active)
        self._say("all is mended")
        self._finish_jobs()
        self._say("checking the answers")
        for user, submission in self._submissions():
            self.complaints += checks.answers(user.client, submission)
        self.complaints += self._untried(total)
        self._say("waiting for the nodes to tidy up")
        self._wait(lambda: not any(self._leftovers(idle)), 10 if self.complaints else PATIENCE)
        self.complaints += self._leftovers(idle)
        for node in self.site.nodes:
            self.complaints += checks.tracebacks(node)

    def report(self):
        levels = ["root", "grid", "worker"]
        yield "| Fault | At the root | At a grid | At a worker |"
        yield "|---|---|---|---|"
        for kind in dict.fromkeys(faults.DECK):
            counts = " | ".join(str(self._dealt[kind, level]) for level in levels)
            yield f"| {kind.__name__.replace('_', ' ')} | {counts} |"
        orders = [submission.order for _, submission in self._submissions()]
        attempts, needed = self.site.stamps.taken(), sum(order.attempts for order in orders)
        yield f"\n{self._dealt.total()} faults, of which {self._overlapping} began during another."
        yield f"{len(orders)} jobs of {sum(order.units for order in orders)} units."
        yield f"{attempts} attempts, of which {attempts - needed} were repeats."
        effects = (f"{count} {what}" for what, count in self._effects().items())
        yield f"The nodes logged {', '.join(effects)}."

    def _effects(self):
        logs = "".join(machine.log.read_text() for machine in self.site.machines.values())
        return {what: logs.count(words) for what, words in EFFECTS.items()}

    def _untried(self, total):
        """A run in which work was refused, or faults did no harm, would prove nothing."""
        for user in self._users:
            if not any(each.id for each in user.submissions):
                yield f"No job of {user.name} was accepted."
        if total >= THOROUGH:
            taken = {each.order.name.split("-")[1] for _, each in self._submissions()}
            kinds = (kind.__name__ for kind in jobs.KINDS)
            yield from (f"No {kind} job was accepted." for kind in kinds if kind not in taken)
            yield from (f"No node logged {what}." for what, n in self._effects().items() if not n)

    def _deal(self, number, kind, random):
        length = random.uniform(*(BRIEF if number % LONG_EVERY else LONG))
        machines = list(self.site.machines.values())
        random.shuffle(machines)
        self._wait(lambda: False, random.uniform(0, GAP))
        self._wait(lambda: self._troubles() < AT_ONCE)
        if machine := self._wait(lambda: self._victim(kind, machines)):
            harm = kind(self.site, machine, random)
            harm.__enter__()
            self._say(f"{number}: {kind.__name__} at {machine.name} for {length:.1f} s")
            self._dealt[kind, machine.level] += 1
            self._overlapping += bool(self._active)
            self._active.append(Fault(kind, machine, harm, time.monotonic() + length))
        return machine

    def _victim(self, kind, machines):
        """The first that has work in its hands at this moment."""
        for machine in machines:
            if not self._suffers(machine, kind, faults.kill, faults.freeze):
                with suppress(lendgrid.NotRunning):
                    node = machine.node.client
                    status = node.status()
                    if status["running"] or status["holding"] or node.jobs("running", limit=1):
                        return machine
        return None

    def _troubles(self):
        """A restart counts, so that a slow machine gets its faults more slowly."""
        machines = self.site.machines.values()
        starting = (each.is_down() for each in machines if not self._suffers(each, faults.kill))
        return len(self._active) + sum(starting)

    def _suffers(self, machine, *kinds):
        return any(each.machine is machine and each.kind in kinds for each in self._active)

    def _submissions(self):
        return [(user, each) for user in self._users for each in user.submissions if each.id]

    def _finish_jobs(self):
        for user in self._users:
            user.leaving.set()
        self._wait(lambda: not any(user.is_alive() for user in self._users) and self._is_over())
        for user in self._users:
            self.complaints += user.complaints
            # A submission that got no answer may be there or not, but never in part.
            known = {job["name"]: job["id"] for job in user.client.jobs()}
            for submission in user.submissions:
                submission.id = submission.id or known.get(submission.order.name)

    def _is_over(self):
        with suppress(lendgrid.Error):
            clients = [node.client for node in self.site.nodes] + [u.client for u in self._users]
            states = ("waiting", "running", "waiting")  # a job may pass from one to the other
            return not any(each.jobs(state, limit=1) for each in clients for state in states)
        return False

    def _leftovers(self, idle):
        for node in self.site.nodes:
            yield from checks.leftovers(node, idle[node])
        yield from checks.strays(self.site.nodes)

    def _wait(self, condition, patience=PATIENCE):
        """Meanwhile, mend the faults whose time is up."""
        end = time.monotonic() + patience
        while True:
            self.site.stamps.refill()
            for fault in [each for each in self._active if each.until <= time.monotonic()]:
                self._active.remove(fault)
                fault.harm.__exit__(None, None, None)
                self._say(f"mended {fault.kind.__name__} at {fault.machine.name}")
            self._restart_the_fallen()
            if (value := condition()) or time.monotonic() >= end:
                return value
            time.sleep(0.2)

    def _restart_the_fallen(self):
        for machine in self.site.machines.values():
            node = machine.node
            if node.process.poll() is not None and not self._suffers(machine, faults.kill):
                last = node.stderr.read_text().splitlines()[-1]
                self.complaints.append(f"{machine.name} stopped by itself: {last}")
                node.up(wait=False)
