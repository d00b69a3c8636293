"""Options that several commands take."""

from collections.abc import Callable

import click

from lendgrid import Client
from protocol.quantities import parse_duration, parse_size

_FOLDER = "lendgrid.folder"


def _keep_folder(ctx: click.Context, _: click.Parameter, folder: str | None) -> None:
    if folder == "":
        raise click.BadParameter("it is empty")
    if folder is not None:
        ctx.meta[_FOLDER] = folder  # shared by the group and its subcommand


folder_option = click.option(
    "--dir",
    metavar="FOLDER",
    expose_value=False,
    callback=_keep_folder,
    help="The node's folder. Default: LENDGRID_DIR, or else the user's data folder.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
job_argument = click.argument("name", metavar="JOB")


def client() -> Client:
    """For the node that the running command acts on."""
    return Client(click.get_current_context().meta.get(_FOLDER))


def _positive(parse: Callable[[str], float]) -> Callable[[str], float]:
    def convert(text: str) -> float:
        if amount := parse(text):
            return amount
        raise ValueError("it must be more than zero")

    return convert


duration = _positive(parse_duration)
size = _positive(parse_size)
