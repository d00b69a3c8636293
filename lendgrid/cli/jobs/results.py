"""Getting results out."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from lendgrid import Error, Job, Result
from lendgrid.cli.jobs.delivery import print_output, write_inside
from lendgrid.cli.jobs.spreadsheet import FIELDS, write_sheet
from lendgrid.cli.options import at_option, client, folder_option, job_argument, json_option
from lendgrid.cli.terminal import count, plain, say, tally, unmatched

_ROW = "{:>8}  {:6}  {:>4}  {:8}  {:>8}  {:>9}  {}"


def _note_unfinished(job: Job) -> None:
    if job["state"] != "done":
        say(f"Note: {tally(job)}.")


def _results(job: Job) -> Iterator[Result]:
    _note_unfinished(job)
    return client().results(job["id"])


@click.command()
@folder_option
@at_option
@job_argument
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, with values and output.")
def results(name: str, as_json: bool, as_csv: bool) -> None:
    """List a job's finished units, one to a line.

    \b
    Example:
      lendgrid results last --csv > results.csv
    """
    if as_json and as_csv:
        raise click.UsageError("Give --json or --csv, not both.")
    node = client()
    job = node.job(name)
    _note_unfinished(job)
    if as_csv:
        write_sheet(node, job, sys.stdout)
    elif as_json:
        for result in node.results(job["id"]):
            print(json.dumps({field: dict(result)[field] for field in FIELDS}))
    else:
        print(_ROW.format("UNIT", "STATE", "EXIT", "NODE", "ATTEMPTS", "SECONDS", "NOTE"))
        for result in node.results(job["id"]):
            print(_line(result))


def _line(result: Result) -> str:
    return _ROW.format(
        result["unit"],
        result["state"],
        "" if result["exit_code"] is None else result["exit_code"],
        result["node"][:8],
        result["attempts"],
        f"{result['seconds']:.3f}",
        plain(result["error"] or ("Its output was cut." if result["cut"] else "")),
    ).rstrip()


@click.command()
@folder_option
@at_option
@job_argument
@click.option("--stderr", is_flag=True, help="Print standard error instead.")
def cat(name: str, stderr: bool) -> None:
    """Print the units' output, in unit order.

    A file or a pipe gets it byte for byte. A terminal gets control characters spelled out.

    \b
    Example:
      lendgrid cat last > all.txt
    """
    node = client()
    job = node.job(name)

    def pieces() -> Iterator[bytes]:
        for result in _results(job):
            if result["cut"]:
                say(f"Note: unit {result['unit']} printed too much, and the middle is left out.")
            yield from node.read(job["id"], result["stderr"] if stderr else result["stdout"])

    print_output(pieces(), sys.stdout)


@click.command()
@folder_option
@at_option
@job_argument
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def fetch(name: str, folder: Path) -> None:
    """Write the units' output files, as DIR/UNIT/...

    \b
    Example:
      lendgrid fetch last out
    """
    node = client()
    job = node.job(name)
    folder.mkdir(parents=True, exist_ok=True)
    written = missed = 0
    for result in _results(job):
        for file in result["files"]:
            path = f"{result['unit']}/{file['path']}"
            try:
                write_inside(
                    folder, path, node.read(job["id"], file["content"]), file["executable"]
                )
                written += 1
            except OSError as error:
                say(f"{folder}/{path} cannot be written: {error.strerror or error}.")
                missed += 1
    if missed:
        raise Error(f"{count(missed, 'file')} could not be written. Fetch into an empty folder.")
    say(f"Wrote {count(written, 'file')} in {folder}.")
    if not written and job["outputs"]:
        say(f"Note: {unmatched(job)}. A pattern's * does not reach into folders, but ** does.")
    elif not written:
        say("Note: only files that `submit --output` names come back.")
