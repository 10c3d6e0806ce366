"""The `fclkit` command. Heavy imports wait until the arguments are known to be good."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from fclkit import __version__
from fclkit.errors import FclkitError
from fclkit.parameters import Folder
from fclkit.progress import note
from fclkit.reporting import notebooks, sweep
from fclkit.sites import commands

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"fclkit {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """A workbook for federated continual learning: AFCL and FedAE, checked in numbers."""


@app.command()
def run(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="NOTEBOOK | name=value",
            help="Our notebooks by name, or yours by path; with none, the whole workbook.",
        ),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the reports go.")] = Path(
        "reports/local"
    ),
    jobs: Annotated[int, typer.Option(min=1, metavar="N", help="Runs at a time.")] = 1,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Also rerun finished runs.")] = False,
) -> None:
    """Run notebooks into reports, once for each setting.

    a,b sweeps, [a,b] is one list, and method.setting=value sets a method's own setting:

    \b
      fclkit run afcl dataset=cifar100 alpha=0.1,0.2 tasks=5,10
      fclkit run afcl 'methods=[afcl,fedprox]' fedprox.mu=0.1
    """
    if scheduler and jobs > 1:
        raise FclkitError(
            "With --scheduler, the workers set how many runs go at once. Drop --jobs."
        )
    root = Path(Folder().check("--out", out))
    planned = sweep.plan(arguments or [])

    from fclkit.reporting.runner import run_all

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # SLURM's way to say Ctrl-C
    try:
        failed = run_all(planned, root, jobs, scheduler, force)
    except KeyboardInterrupt:
        note("\nStopped. Finished runs are kept, and the same command picks up what is left.")
        raise typer.Exit(130) from None
    index(root)
    if failed:
        if len(planned) > 1:
            note(f"{failed} of {len(planned)} runs failed.")
        raise typer.Exit(1)


@app.command()
def index(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Rebuild the index of the runs under DIR."""
    from fclkit.reporting.index import build_index

    print(build_index(folder))


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="DIR")] = Path()) -> None:
    """Copy the notebooks into DIR, to read and change."""
    notebooks.copy_workbook(Path(Folder().check("DIR", folder)))
    note(f"The notebooks are in {folder.absolute()}. Begin with 00_start.ipynb.")


for command in (commands.client, commands.server, commands.predict):
    app.command()(command)


def main() -> None:
    try:
        app(prog_name="fclkit")
    except (FclkitError, OSError) as error:
        note(f"Error: {error}")
        sys.exit(1)
