"""What a runner is given, and what it gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Input:
    path: str  # relative to the unit's folder, and already validated
    source: Path
    executable: bool


@dataclass(frozen=True)
class Task:
    """One unit, with its outputs, and the inputs and environment that it has beyond its job's."""

    unit: int
    argv: Sequence[bytes]
    env: Mapping[bytes, bytes]
    inputs: Sequence[Input]
    outputs: Sequence[str] = ()  # globs; a matched folder brings its files


@dataclass(frozen=True)
class Setup:
    """What all the units of a job share."""

    env: Mapping[bytes, bytes]
    inputs: Sequence[Input]
    timeout: float | None
    memory: int | None


@dataclass(frozen=True)
class Output:
    path: str
    source: Path  # a spool file, which the caller moves or deletes before closing the runner
    executable: bool


@dataclass(frozen=True)
class Finished:
    """A unit's outcome. It succeeded if `exit_code` is 0 and there is no `error`."""

    unit: int
    exit_code: int | None  # negative for a signal; None if it never started or was stopped
    error: str | None
    fault: bool  # this machine is to blame, not the unit
    seconds: float
    stdout: bytes | Path  # a spool file if longer than limits.INLINE_OUTPUT
    stderr: bytes | Path
    cut: bool  # the middle of stdout or stderr was left out
    outputs: Sequence[Output]
