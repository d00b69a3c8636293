"""Numbers as a scenario spells them: plain, or with a unit of time or size."""

import math
import re
from typing import ClassVar, Self

from protocol import limits

MINUTE, HOUR, DAY, WEEK = 60.0, 3600.0, 86400.0, 7 * 86400.0
LARGEST = 1e15  # as on the wire


class Number(float):
    """A finite number that is not negative."""

    units: ClassVar[dict[str, float]] = {}
    expected: ClassVar[str] = "a number such as 4.5"

    @classmethod
    def parse(cls, written: object) -> Self:
        value = math.nan
        match written:
            case bool():
                pass
            case int() | float():
                value = written
            case str() if parts := re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-zA-Z]*)", written.strip()):
                value = float(parts[1]) * (cls.units.get(parts[2], math.nan) if parts[2] else 1)
        if not 0 <= value <= LARGEST:
            raise ValueError(f"expected {cls.expected}, from 0 up, but found {written!r:.60}")
        return cls(value)


class Duration(Number):
    units: ClassVar = {"ms": 0.001, "s": 1, "m": MINUTE, "h": HOUR, "d": DAY}
    expected = 'a duration such as "90s", "15m", "2h" or "7d"'


class Size(Number):
    units: ClassVar = {"K": limits.KIB, "M": limits.MIB, "G": limits.GIB, "T": 1024 * limits.GIB}
    expected = 'a size such as "512K", "20M" or "2G"'


def spell(seconds: float) -> str:
    """A duration in the unit that suits it."""
    for unit, size in ("d", DAY), ("h", HOUR), ("min", MINUTE):
        if abs(seconds) >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.1f} s"
