r"""Placeholders, and the commands that hold them.

    {}  all of a unit's values, joined by spaces     {.}   without the extension
    {2}  its second value                            {/}   without the folder
    {name}  the value in that column                 {/.}  without either
    {#}  the unit's number                           {2/.}, {name/.} and so on, of one value

Braces that name nothing which the job has are plain text, and so is a placeholder after a
backslash. A command is parsed once, before any value is known, so no value is ever scanned.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from protocol import limits, shell

Values = Sequence[bytes]

_BRACES = re.compile(rb"(?<!\\)(\\*)(\{[^{}]{0,%d}\})" % limits.PLACEHOLDER)
_POSITIONAL = re.compile(rb"([1-9][0-9]{0,5})?(/?\.?)")
_WHOLE_NUMBER = re.compile(rb"-?[0-9]+")
_PLAIN = re.compile(rb"[\w./][\w./+-]*")  # means the same to a shell wherever it stands


def _basename(value: bytes) -> bytes:
    return value.rpartition(b"/")[2]


def _stem(value: bytes) -> bytes:
    stem, dot, extension = value.rpartition(b".")
    return stem if dot and b"/" not in extension else value


_TRIMS: dict[bytes, Callable[[bytes], bytes]] = {
    b"": bytes,
    b".": _stem,
    b"/": _basename,
    b"/.": lambda value: _stem(_basename(value)),
}


class Placeholder(NamedTuple):
    column: int | None = None  # None for all
    trim: bytes | None = b""  # None for the unit's number

    def fill(self, unit: int, values: Values) -> bytes:
        if self.trim is None:
            return b"%d" % unit
        chosen = values if self.column is None else values[self.column : self.column + 1]
        return b" ".join(map(_TRIMS[self.trim], chosen))


def column_key(name: bytes) -> bytes:
    """What spellings of one name have in common: `Learning Rate`, `learning_rate`, and so on."""
    text = unicodedata.normalize("NFKC", name.decode(errors="replace")).casefold()
    return re.sub(r"[\s_-]+", " ", text).strip().encode()


def columns_named(name: bytes, columns: Values) -> list[int]:
    """Those with just this name or, if there are none, with another spelling of it."""
    if not name or name != name.strip():
        return []
    by_name, by_key = _index(tuple(columns))
    return by_name.get(name) or by_key.get(column_key(name) or name, [])


@lru_cache(maxsize=16)
def _index(columns: tuple[bytes, ...]) -> tuple[dict[bytes, list[int]], dict[bytes, list[int]]]:
    by_name: dict[bytes, list[int]] = {}
    by_key: dict[bytes, list[int]] = {}
    for index, column in enumerate(columns):
        by_name.setdefault(column, []).append(index)
        by_key.setdefault(column_key(column), []).append(index)
    return by_name, by_key


def names_in(text: bytes) -> Iterator[bytes]:
    """What `text` has in braces that could name a column, with or without a trim."""
    for match in _BRACES.finditer(text):
        inside = match[2][1:-1]
        unmeant = len(match[1]) % 2 or text.endswith(b"$", 0, match.start(2))
        if not (unmeant or inside == b"#" or _POSITIONAL.fullmatch(inside)):
            yield inside


def split_trim(inside: bytes) -> tuple[bytes, bytes]:
    """A name, and the trim that follows it."""
    name = inside.removesuffix(b".").removesuffix(b"/")
    return name, inside[len(name) :]


def _meaning(braces: bytes, columns: Values) -> Placeholder | None:
    inside = braces[1:-1]
    if inside == b"#":
        return Placeholder(trim=None)
    if match := _POSITIONAL.fullmatch(inside):
        column = int(match[1]) - 1 if match[1] else None
        if (column or 0) < len(columns):
            return Placeholder(column, match[2])
    for name, trim in ((inside, b""), split_trim(inside)):
        for column in columns_named(name, columns):
            return Placeholder(column, trim)
    return None


def _parse(text: bytes, columns: Values, for_shell: bool) -> Iterator[bytes | Placeholder]:
    """Text and placeholders in turn, beginning and ending with text."""
    pending, done = bytearray(), 0
    for match in _BRACES.finditer(text):
        placeholder = _meaning(match[2], columns)
        shells_own = for_shell and text.endswith(b"$", 0, match.start(2))  # as in ${1}
        if placeholder is None or shells_own:
            continue
        pairs, escaped = divmod(len(match[1]), 2)
        # Each pair of backslashes stands for one. A shell sees to that itself.
        pending += text[done : match.start()] + (b"\\\\" if for_shell else b"\\") * pairs
        done = match.end()
        if escaped:
            pending += match[2]
        else:
            yield from (bytes(pending), placeholder)
            pending.clear()
    yield bytes(pending) + text[done:]


class Template:
    """One argument or path. `columns` has a name, which may be empty, for each value of a unit."""

    def __init__(self, text: bytes, columns: Values, for_shell: bool = False) -> None:
        self.parts = list(_parse(text, columns, for_shell))
        self.placeholders = [part for part in self.parts if isinstance(part, Placeholder)]

    def fill(self, unit: int, values: Values) -> bytes:
        return b"".join([p if isinstance(p, bytes) else p.fill(unit, values) for p in self.parts])


class Command:
    """A command whose arguments go straight to the program."""

    def __init__(self, words: Values, columns: Values) -> None:
        self._words = [Template(word, columns) for word in words]
        self.placeholders = [each for word in self._words for each in word.placeholders]

    def argv(self, unit: int, values: Values) -> list[bytes]:
        return [word.fill(unit, values) for word in self._words]

    def env(self, unit: int, values: Values) -> dict[bytes, bytes]:
        return {b"LENDGRID_UNIT": b"%d" % unit, b"LENDGRID_VALUE": b" ".join(values)}

    def show(self, unit: int, values: Values) -> bytes:
        """A shell line that does what the unit would."""
        return b" ".join(map(shell.quote, self.argv(unit, values)))


class ShellLine(Command):
    """A line for /bin/sh. Values reach it as variables, so every unit runs the same text."""

    def __init__(self, line: bytes, columns: Values) -> None:
        self._template = Template(line, columns, for_shell=True)
        self.placeholders = self._template.placeholders
        distinct = enumerate(dict.fromkeys(self.placeholders), 1)
        self._variables = {each: b"LENDGRID_%d" % number for number, each in distinct}
        self._script = shell.weave(
            [part for part in self._template.parts if isinstance(part, bytes)],
            [self._variables[each] for each in self.placeholders],
        )

    def argv(self, unit: int, values: Values) -> list[bytes]:
        return [b"/bin/sh", b"-c", b"--", self._script]

    def env(self, unit: int, values: Values) -> dict[bytes, bytes]:
        return super().env(unit, values) | self._assignments(unit, values)

    def show(self, unit: int, values: Values) -> bytes:
        assignments = self._assignments(unit, values)
        if all(map(_PLAIN.fullmatch, assignments.values())):
            return self._template.fill(unit, values)
        settings = (b"%s=%s" % (name, shell.quote(value)) for name, value in assignments.items())
        return b" ".join([*settings, super().show(unit, values)])

    def _assignments(self, unit: int, values: Values) -> dict[bytes, bytes]:
        assignments = {}
        for placeholder, name in self._variables.items():
            assignments[name] = value = placeholder.fill(unit, values)
            if _WHOLE_NUMBER.fullmatch(value) and name + shell.NUMBER in self._script:
                assignments[name + shell.NUMBER] = value
        return assignments


def parse_command(words: Values, columns: Values, for_shell: bool) -> Command:
    return ShellLine(b" ".join(words), columns) if for_shell else Command(words, columns)
