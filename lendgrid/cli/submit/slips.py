"""What in a command would work here, but not in a unit's folder. It may be meant, so it is told."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from lendgrid.cli.inputs import Inputs

_SHELL_WORD = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s'"<>|&;()]+)""")


def paths_in(words: Sequence[str], shell: bool) -> Iterator[PurePath]:
    """The words, and the values of `--option=VALUE`, that could be paths below this folder."""
    if shell:
        words = ["".join(found) for found in _SHELL_WORD.findall(" ".join(words))]
    for word in words:
        for path in map(PurePath, dict.fromkeys([word, word.partition("=")[2]])):
            if path.parts and not path.is_absolute() and ".." not in path.parts:
                yield path


def unsent_files(
    words: Sequence[str], shell: bool, inputs: Inputs, outputs: Sequence[str]
) -> Iterator[str]:
    """The first is enough. One that the unit is to write may be left from an earlier run."""
    for path in paths_in(words, shell):
        written = any(path.match(pattern) for pattern in outputs if PurePath(pattern).parts)
        if os.path.isfile(path) and path not in inputs and not written:  # noqa: PTH113
            yield f"{path} is a file here, but a unit gets only those that --input names"
            return


def odd_program(program: str) -> Iterator[str]:
    path, here = Path(program), Path.cwd()
    if path.is_relative_to(here) and here != here.parent and path.suffix != ".wasm":
        yield f"a program with a full path is not sent; write ./{path.relative_to(here)}"
    elif " " in program and not os.path.isfile(path):  # noqa: PTH113
        yield f"{program!r} is taken as one program's name; for a shell line, give --shell"
