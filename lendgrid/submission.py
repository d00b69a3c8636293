"""Writes a job as the stream that a node takes: JSON lines, with files' bytes between them."""

import json
import os
import stat
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from itertools import islice

from lendgrid.errors import Error

Text = str | bytes
Source = range | Iterable[Text]
Files = Mapping[str, str | os.PathLike[str]]
"""For each path in a unit's folder, the local file that it is to hold."""

PIECE = 1 << 20
_BATCH = 100  # values on a line, which then stays within the node's limit however long they are


def as_text(value: Text) -> str:
    return os.fsencode(value).decode(errors="surrogateescape")


def stream(
    order: Mapping[str, object], sources: Sequence[Source], inputs: Files, own: Iterable[Files]
) -> Iterator[bytes]:
    """The request's body, in pieces large enough to be worth a write."""
    buffer = bytearray()
    for piece in _pieces(order, sources, inputs, own):
        buffer += piece
        if len(buffer) >= PIECE:
            yield bytes(buffer)
            buffer.clear()
    yield bytes(buffer)


def _pieces(
    order: Mapping[str, object], sources: Sequence[Source], inputs: Files, own: Iterable[Files]
) -> Iterator[bytes]:
    yield _line(**order, sources=[_declared(source) for source in sources])
    for index, source in enumerate(sources):
        if not isinstance(source, range):
            values = map(as_text, source)
            while batch := list(islice(values, _BATCH)):
                yield _line(type="values", source=index, values=batch)
    uploads: dict[str, tuple[int, bool]] = {}

    def send(kind: str, files: Files) -> Iterator[bytes]:
        entries = []
        for name, file in files.items():
            path = os.fspath(file)
            if path not in uploads:
                uploads[path] = len(uploads), (yield from _upload(path))
            entries.append((as_text(name), *uploads[path]))
        yield _line(type=kind, files=entries)

    yield from send("shared", inputs)
    for files in own:
        yield from send("own", files)


def _declared(source: Source) -> object:
    if isinstance(source, str | bytes):
        raise TypeError("a source is a range or a list of values, not one string")
    if isinstance(source, range) and source:
        return {"first": source.start, "count": len(source), "step": source.step}
    return []


def _line(**fields: object) -> bytes:
    return json.dumps(fields).encode() + b"\n"


def _upload(path: str) -> Generator[bytes, None, bool]:
    """Also returns whether the file is executable."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            status = os.fstat(file.fileno())
            yield _line(type="upload", size=status.st_size)
            left = status.st_size
            while piece := file.read(min(left, PIECE)):
                left -= len(piece)
                yield piece
            if left or file.read(1):
                raise Error(f"The input {path} changed while it was read. Submit a settled copy.")
    except OSError as error:
        raise Error(f"The input {path} cannot be read: {error.strerror}. Check it.") from error
    return bool(status.st_mode & stat.S_IXUSR)
