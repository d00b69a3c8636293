"""What the units of a job run."""

from protocol.codec import Record


class Recipe(Record, frozen=True):
    command: tuple[bytes, ...]
