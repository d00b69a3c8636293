"""`lendgrid demo`: a small federation on this machine, at work."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import click
import psutil

from lendgrid import Client, Error, Node, NotRunning
from lendgrid.cli.progress import progress_bar
from lendgrid.cli.terminal import count, print_tree, say
from lendgrid.records import Role

PARENTS = {
    "university": None,
    "physics": "university",
    "biology": "university",
    "physics-1": "physics",
    "physics-2": "physics",
    "biology-1": "biology",
    "biology-2": "biology",
}
VICTIM = "physics-2"
LIMIT, PIECES, KNOWN_COUNT = 10**8, 100, 5_761_455
PATIENCE = 300.0
SIEVE = """
import sys
low, size = map(int, sys.argv[1:])
root = int((low + size) ** 0.5) + 1
small, piece = bytearray([1]) * root, bytearray([1]) * size
for p in range(2, root):
    if small[p]:
        small[p * p :: p] = bytes(len(range(p * p, root, p)))
        first = max(p * p - low, -low % p)
        piece[first::p] = bytes(len(range(first, size, p)))
print(piece[max(0, 2 - low) :].count(1))
"""


@click.command()
def demo() -> None:
    """Watch a small federation count primes, and lose a machine on the way.

    It runs as real processes on loopback, in a temporary folder, and leaves nothing behind.

    \b
    Example:
      lendgrid demo
    """
    with _federation() as federation:
        say("Starting a university, two departments and four machines...")
        university = federation.start()
        nodes = university.nodes()
        say(f"Counting the primes below {LIMIT:,} in {PIECES} pieces...")
        size = LIMIT // PIECES
        command = [Path(sys.executable).name, "-S", "-c", SIEVE, "{}", str(size)]
        job = university.job(university.submit(command, range(0, LIMIT, size)))
        killed = False
        with progress_bar(job) as show:
            while job["ended"] is None:
                federation.check()
                job = university.wait(job["id"], 0.05)
                if not killed and job["units"]["done"] >= PIECES // 4:
                    say(f"Killing {VICTIM}, with {job['units']['done']} pieces done...")
                    federation.kill(VICTIM)
                    killed = True
                show(job)
        results = list(university.results(job["id"]))
        if failed := next((each for each in results if each["state"] != "done"), None):
            said = b"".join(university.read(job["id"], failed["stderr"])).decode(errors="replace")
            raise Error(
                f"Piece {failed['unit']} failed. Please report this: {failed['error'] or said}"
            )
        primes = sum(int(b"".join(university.read(job["id"], r["stdout"]))) for r in results)
    _draw(nodes, Counter(result["node"] for result in results))
    click.echo(f"\nThere are {primes:,} primes below {LIMIT:,}.")
    if primes != KNOWN_COUNT:
        raise Error(f"The count should be {KNOWN_COUNT:,}. Please report this.")


def _draw(nodes: list[Node], done: Counter[str]) -> None:
    def pieces(node: Node) -> int:
        return done[node["id"]] + sum(pieces(n) for n in nodes if n["parent"] == node["id"])

    def describe(node: Node) -> list[str]:
        work = f"{'ran' if node['slots'] else 'lent'} {count(pieces(node), 'piece')}"
        return [work, "killed" if node["name"] == VICTIM else ""]

    click.echo()
    print_tree(nodes, describe)


class _Federation:
    def __init__(self, root: Path, signals: list[int]) -> None:
        self._root = root
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._strays: list[psutil.Process] = []
        self._end = time.monotonic() + PATIENCE
        self._signals = signals

    def start(self) -> Client:
        """Start and link all the nodes, and return the root."""
        for name in PARENTS:
            self._spawn(name)
        clients = {name: self._when_up(name) for name in PARENTS}
        for name, parent in PARENTS.items():
            if parent:
                role: Role = "member" if name in PARENTS.values() else "volunteer"
                clients[name].join(clients[parent].invite(role)["ticket"])
        return clients["university"]

    def check(self) -> None:
        """Signals take effect here, and so never between starting a process and noting it."""
        if self._signals:
            sys.exit(128 + self._signals[0])
        for name, process in self._processes.items():
            if process.poll() is not None:
                said = (self._root / name / "stderr").read_text(errors="replace")
                raise Error(f"The demo's node {name} stopped.\n{said.strip()}")
        if time.monotonic() > self._end:
            raise Error(f"The demo has not finished in {PATIENCE:.0f} s. Is the machine very busy?")

    def kill(self, name: str) -> None:
        process = self._processes.pop(name)
        with suppress(psutil.NoSuchProcess):
            self._strays += psutil.Process(process.pid).children()  # its runners end by themselves
        process.kill()
        process.wait()

    def stop(self) -> None:
        for name in list(self._processes):
            self.kill(name)
        end = time.monotonic() + 10
        for stray in self._strays:
            with suppress(psutil.NoSuchProcess):
                while stray.status() != psutil.STATUS_ZOMBIE and time.monotonic() < end:
                    time.sleep(0.01)

    def _spawn(self, name: str) -> None:
        folder = self._root / name
        folder.mkdir()
        # The only job is ours, so it may run even where no sandbox works.
        (folder / "config.toml").write_text("unsandboxed = true\n")
        grid = ["--slots=0", "--listen=127.0.0.1:0"] if name in PARENTS.values() else ["--slots=1"]
        with (folder / "stderr").open("wb") as stderr:
            self._processes[name] = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "lendgrid",
                    "up",
                    f"--dir={folder}",
                    f"--name={name}",
                    *grid,
                ],
                env=os.environ | {"LENDGRID_TICKET": "", "TMPDIR": str(self._root)},
                stdin=subprocess.DEVNULL,
                stdout=stderr,
                stderr=stderr,
                start_new_session=True,
            )

    def _when_up(self, name: str) -> Client:
        node = Client(self._root / name)
        while True:
            self.check()
            with suppress(NotRunning):
                node.status()
                return node
            time.sleep(0.05)


@contextmanager
def _federation() -> Iterator[_Federation]:
    with ExitStack() as stack:
        signals: list[int] = []
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            before = signal.signal(number, lambda caught, _: signals.append(caught))
            stack.callback(signal.signal, number, before)
        root = stack.enter_context(tempfile.TemporaryDirectory(prefix="lendgrid-demo-"))
        federation = _Federation(Path(root), signals)
        stack.callback(federation.stop)
        yield federation
