"""`lendgrid submit`."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

import click

from lendgrid import Error
from lendgrid.cli.inputs import Inputs
from lendgrid.cli.options import client, duration, folder_option, size
from lendgrid.cli.progress import follow
from lendgrid.cli.sources import Source, count_units, parse_array, read_lines, split_lists, units_of
from lendgrid.cli.terminal import say
from lendgrid.records import Audience, Scope
from protocol import limits
from protocol.placeholders import Template, parse_command


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ValueError(f"{text!r} is not NAME=VALUE")
    return name, value


def _glob(text: str) -> str:
    path = PurePath(text)
    if path.is_absolute() or ".." in path.parts or not text:
        raise ValueError(f"{text!r} is not inside the unit's folder: give a relative path")
    return str(path) if path.parts else "*"


@click.command(context_settings={"allow_interspersed_args": False})
@folder_option
@click.option(
    "--array",
    "arrays",
    type=parse_array,
    multiple=True,
    metavar="1-100[:STEP]",
    help="One unit for each number.",
)
@click.option(
    "--each-line",
    "files",
    multiple=True,
    metavar="FILE",
    help="One unit for each line; - is standard input.",
)
@click.option("--shell", is_flag=True, help="The command is a line for /bin/sh.")
@click.option(
    "--env", type=_variable, multiple=True, metavar="NAME=VALUE", help="Nothing else is inherited."
)
@click.option(
    "--input",
    "paths",
    multiple=True,
    metavar="PATH",
    help="A file or folder to send. With a placeholder, each unit gets its own.",
)
@click.option(
    "--output", "outputs", type=_glob, multiple=True, metavar="GLOB", help="Files to bring back."
)
@click.option("--timeout", type=duration, metavar="TIME", help="Run time for each attempt.")
@click.option("--deadline", type=duration, metavar="TIME", help="For a lent unit to come back.")
@click.option(
    "--retries",
    type=click.IntRange(0, limits.RETRIES),
    default=0,
    metavar="N",
    help="Further tries after a unit's error.",
)
@click.option("--memory", type=size, metavar="SIZE", help="What a unit needs, and its limit.")
@click.option(
    "--scope",
    type=click.Choice(["federation", "subtree"]),
    default="federation",
    show_default=True,
    help="With subtree, only this node and those below it see the job.",
)
@click.option(
    "--on",
    type=click.Choice(["anyone", "members"]),
    default="anyone",
    show_default=True,
    help="With members, no volunteer sees the job.",
)
@click.option("--wait", is_flag=True, help="Show progress until the end, and exit as `wait` does.")
@click.option("--dry-run", is_flag=True, help="Print the commands only.")
@click.argument("words", metavar="-- COMMAND [ARG]... [::: VALUE...]...", nargs=-1)
def submit(
    words: Sequence[str],
    arrays: Sequence[Source],
    files: Sequence[str],
    shell: bool,
    env: Sequence[tuple[str, str]],
    paths: Sequence[str],
    outputs: Sequence[str],
    timeout: float | None,
    deadline: float | None,
    retries: int,
    memory: int | None,
    scope: Scope,
    on: Audience,
    wait: bool,
    dry_run: bool,
) -> None:
    """Run a command for each value, and print the job's id.

    With several sources there is a unit for each combination.

    \b
    Placeholders:
      {}  the value      {.}   without its extension    {1}  from the first source
      {#} unit's number  {/}   without its folder       \\{}  plain braces
                         {/.}  without either

    \b
    Examples:
      lendgrid submit --array 1-1000 --wait -- ./model --seed {}
      lendgrid submit --input {} --output '*.gz' -- gzip -n {} ::: *.txt
    """
    command, lists = split_lists(words)
    sources = [*arrays, *map(read_lines, files), *lists]
    node = client()
    sweep = _Sweep(command, shell, sources, paths, node.folder)
    if dry_run:
        sys.stdout.buffer.writelines(line + b"\n" for line in sweep.lines())
        return
    if (files or lists) and not sweep.uses_values():
        say("Note: the command has no {}, so units see their value only as LENDGRID_VALUE.")
    job = node.submit(
        sweep.command,
        *sources,
        shell=shell,
        env=dict(env),
        inputs=sweep.shared.files,
        unit_inputs=sweep.unit_inputs(),
        outputs=outputs,
        timeout=timeout,
        deadline=deadline,
        retries=retries,
        memory=memory,
        scope=scope,
        on=on,
    )
    click.echo(job)
    if wait and not follow(node, job):
        sys.exit(1)


class _Sweep:
    """A command with its values and files, all of which have been found."""

    def __init__(
        self,
        command: list[bytes],
        shell: bool,
        sources: Sequence[Source],
        paths: Sequence[str],
        private: Path,
    ) -> None:
        self.command = command
        self._shell = shell
        self._sources = sources
        self._private = private
        self._columns = [b""] * len(sources)
        templates = [Template(os.fsencode(path), self._columns) for path in paths]
        self._own = [each for each in templates if each.placeholders]
        self.shared = Inputs(private)
        self.shared.add(each.fill(1, ()) for each in templates if not each.placeholders)
        self._send_program()
        most = limits.ROWS if self._own else limits.UNITS
        if count_units(sources) > most:
            raise Error(f"The job would have more than {most:,} units. Split it.")
        for _ in self.unit_inputs():
            pass  # so that a missing file is found before any is uploaded

    def unit_inputs(self) -> Iterator[dict[str, Path]]:
        for unit, values in units_of(self._sources) if self._own else ():
            inputs = Inputs(self._private, self.shared)
            inputs.add(template.fill(unit, values) for template in self._own)
            yield inputs.files

    def lines(self) -> Iterator[bytes]:
        command = parse_command(self.command, self._columns, self._shell)
        return (command.show(unit, values) for unit, values in units_of(self._sources))

    def uses_values(self) -> bool:
        command = parse_command(self.command, self._columns, self._shell)
        return bool(command.placeholders or self._own) or b"LENDGRID_" in b"".join(self.command)

    def _send_program(self) -> None:
        """A command that is named by a relative path goes along, unless an input supplies it."""
        program = self.command[0].split()[0] if self._shell else self.command[0]
        if b"/" not in program or program.startswith(b"/"):
            return
        template = Template(program, self._columns)
        path = Path(os.fsdecode(template.fill(*next(units_of(self._sources)))))
        if path.is_absolute() or not path.is_file():
            # A shell's first word need not be a path, and a unit's own inputs may hold the program.
            if not (self._shell or self._own or template.placeholders or path in self.shared):
                raise Error(f"The command {path} is not a file here. Check its path.")
            return
        if not (self._shell or os.access(path, os.X_OK)):
            raise Error(f"The command {path} is not executable. Run `chmod +x {path}`.")
        if template.placeholders:
            self._own.append(template)
        else:
            self.shared.add([bytes(path)])
        if ".." in path.parts:
            moved = b"./" + program.rpartition(b"/")[2]
            self.command = [self.command[0].replace(program, moved, 1), *self.command[1:]]
