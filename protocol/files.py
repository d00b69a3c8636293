"""A file that travels to a unit or back from one."""

from protocol import limits
from protocol.blobs import Blob
from protocol.codec import Record

Content = bytes | Blob
"""Small content travels inline; the rest is named by its hash and fetched."""


class File(Record, frozen=True):
    path: bytes
    content: Content = b""
    executable: bool = False

    def __post_init__(self) -> None:
        # Whoever writes the file joins this path to a folder, so it must not lead out of one.
        parts = self.path.split(b"/")
        if len(self.path) > limits.PATH or b"\0" in self.path or {b"", b".", b".."} & set(parts):
            raise ValueError(f"{self.path[:80]!r} is not a plain relative path")
