"""The program inside the sandbox. It runs as a script, on the standard library alone.

Its standard input is a socket to the daemon, which sends marshalled messages: the settings, then
batches. It answers the settings with READY, and each unit, before the next one starts, with a
RESULT followed by stdout and stderr. So if it dies, the first unit unanswered was the one running.

It does not recover from a unit that leaves processes behind, or files that will not go. It says
that it is SPENT and exits, and the daemon starts another.
"""

# pathlib is slow to import.
# ruff: noqa: PTH108, PTH120, PTH208

import ctypes
import marshal
import os
import resource
import select
import signal
import struct
import sys
import time

LENGTH = struct.Struct("=Q")
READY = b"ready"
# How it ended, exit code or errno, flags, seconds, size of stdout, size of stderr
RESULT = struct.Struct("=BhBdII")
EXITED, UNSTARTED, TIMED_OUT, OVER_MEMORY = range(4)
CUT, DISK_FULL, OUT_OF_BUDGET, SPENT = 1, 2, 4, 8

CUT_MARK = b"\n[lendgrid: %d bytes cut]\n"
CUT_MARK_ROOM = 64
PIPE_SIZE = 1 << 20  # the most that an unprivileged process can make a pipe hold
PR_SET_DUMPABLE = 4
PR_SET_CHILD_SUBREAPER = 36

Environment = dict[bytes, bytes]


class Capture:
    """Reads one pipe, keeping the head and the tail within `limit` bytes."""

    def __init__(self, limit: int) -> None:
        self.pipe, self.inlet = os.pipe()
        self.head = bytearray()
        self.tail = bytearray()
        self.size = 0
        self.limit = limit

    def read(self, size: int = 1 << 16) -> bool:
        chunk = os.read(self.pipe, size)
        self.size += len(chunk)
        room = self.limit // 2 - len(self.head)
        self.head += chunk[:room]
        self.tail += chunk[room:]
        del self.tail[: -(self.limit // 2)]
        return bool(chunk)

    def finish(self) -> bytearray:
        os.close(self.pipe)
        if self.size > self.limit:
            del self.tail[:CUT_MARK_ROOM]
            self.head += CUT_MARK % (self.size - len(self.head) - len(self.tail))
        self.head += self.tail
        return self.head


class Scratch:
    """The folders that units write in, and how they looked before the first one."""

    def __init__(self, folders: list[str]) -> None:
        self.fresh = {path: (os.lstat(path).st_mode, set(os.listdir(path))) for path in folders}

    def restore(self, spare: str | None) -> bool:
        """Removes what a unit left, except in `spare`. Says whether all is as new."""
        try:
            for folder, (mode, names) in self.fresh.items():
                if os.lstat(folder).st_mode != mode:
                    return False
                if folder == spare:
                    continue
                for name in names.symmetric_difference(os.listdir(folder)):
                    remove(f"{folder}/{name}")
        except (OSError, RecursionError):
            return False
        return True


def remove(path: str) -> None:
    try:
        os.unlink(path)
    except IsADirectoryError:
        import shutil  # slow to import, and seldom needed

        shutil.rmtree(path)


class Program:
    def __init__(
        self,
        env: Environment,
        work: str,
        folders: list[str],
        timeout: float | None,
        memory: int | None,
        stream_limit: int,
        free_disk: int,
    ) -> None:
        self.env = env
        self.work = work
        self.scratch = Scratch(folders)
        self.timeout = timeout or float("inf")
        self.memory = memory or float("inf")
        self.stream_limit = stream_limit
        self.free_disk = free_disk
        self.null = os.open(os.devnull, os.O_RDONLY)
        # Signals arrive as bytes on a pipe: SIGCHLD, and SIGUSR1, by which the guardian says
        # that it is about to kill a unit for its memory.
        self.signals, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGUSR1):
            signal.signal(number, lambda *_: None)

    def run_batch(
        self, units: list[tuple[list[bytes], Environment]], budget: float, keep_files: bool
    ) -> None:
        end = time.monotonic() + budget
        for argv, env in units:
            out, err = Capture(self.stream_limit), Capture(self.stream_limit)
            began = time.monotonic()
            try:
                pid = self.spawn(argv, self.env | env, out, err)
            except OSError as error:
                ending, code = UNSTARTED, error.errno or 0
            else:
                ending, code = self.follow(pid, began + self.timeout, out, err)
            seconds = time.monotonic() - began

            flags = CUT if max(out.size, err.size) > self.stream_limit else 0
            if code and self.disk_is_full():
                flags |= DISK_FULL
            if has_children() or not self.scratch.restore(self.work if keep_files else None):
                flags |= SPENT
            if time.monotonic() >= end:
                flags |= OUT_OF_BUDGET
            stdout, stderr = out.finish(), err.finish()
            send(
                RESULT.pack(ending, code, flags, seconds, len(stdout), len(stderr)), stdout, stderr
            )
            if flags & SPENT:
                sys.exit()
            if flags & OUT_OF_BUDGET:
                return

    def spawn(self, argv: list[bytes], env: Environment, out: Capture, err: Capture) -> int:
        try:
            os.chdir(self.work)
            os.putenv(b"PATH", env[b"PATH"])  # posix_spawnp searches its caller's
            return os.posix_spawnp(
                argv[0],
                argv,
                env,
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, self.null, 0),
                    (os.POSIX_SPAWN_DUP2, out.inlet, 1),
                    (os.POSIX_SPAWN_DUP2, err.inlet, 2),
                ],
                setpgroup=0,
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # which Python ignores
            )
        except (ValueError, IndexError):
            raise OSError(0, "no command line can hold this") from None
        finally:
            os.close(out.inlet)
            os.close(err.inlet)

    def follow(self, pid: int, deadline: float, *captures: Capture) -> tuple[int, int]:
        """Gathers output until the unit's first process ends. Returns how, and its exit code."""
        pipes = {capture.pipe: capture for capture in captures}
        poll = select.poll()
        for fd in (self.signals, *pipes):
            poll.register(fd, select.POLLIN)
        killed_for = EXITED
        ended = None
        while ended is None:
            left = deadline - time.monotonic()
            if left <= 0:
                os.kill(pid, signal.SIGKILL)
                killed_for, deadline = TIMED_OUT, float("inf")
                continue
            for fd, _ in poll.poll(min(left, 3600) * 1000):
                if fd == self.signals:
                    if signal.SIGUSR1 in os.read(fd, 4096):
                        killed_for = OVER_MEMORY
                    ended = reap(pid)
                elif not pipes[fd].read():
                    poll.unregister(fd)
        # One read empties a pipe. Waiting for its end would be waiting for stray processes.
        for fd, events in poll.poll(0):
            if fd in pipes and events & select.POLLIN:
                pipes[fd].read(PIPE_SIZE)
        code, peak = ended
        # The peak catches a unit too brief for the guardian, but starts from this process's own.
        if peak > self.memory and peak > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024:
            return OVER_MEMORY, code
        return (killed_for if code == -signal.SIGKILL else EXITED), code

    def disk_is_full(self) -> bool:
        disk = os.statvfs(os.path.dirname(self.work))
        return disk.f_bavail * disk.f_frsize < self.free_disk or disk.f_favail == 0 < disk.f_files


def reap(leader: int) -> tuple[int, int] | None:
    """Reaps orphans, and returns the leader's exit code and peak memory if it has ended."""
    while True:
        pid, status, usage = os.wait4(-1, os.WNOHANG)
        if pid == leader:
            return os.waitstatus_to_exitcode(status), usage.ru_maxrss * 1024
        if pid == 0:
            return None


def has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def send(*parts: bytes | bytearray) -> None:
    for part in parts:
        sys.stdout.buffer.write(part)
    sys.stdout.buffer.flush()


def receive() -> bytes:
    header = sys.stdin.buffer.read(LENGTH.size)
    if not header:
        sys.exit()
    return sys.stdin.buffer.read(*LENGTH.unpack(header))


def main() -> None:
    libc = ctypes.CDLL(None)
    libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    libc.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)  # so that units cannot trace this process
    program = Program(**marshal.loads(receive()))
    for limit in (resource.RLIMIT_CORE, resource.RLIMIT_NICE, resource.RLIMIT_RTPRIO):
        resource.setrlimit(limit, (0, 0))
    os.umask(0o022)
    os.setpriority(os.PRIO_PROCESS, 0, 19)
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    send(READY)
    while True:
        program.run_batch(*marshal.loads(receive()))


if __name__ == "__main__":
    main()
