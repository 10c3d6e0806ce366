"""The `fclkit` command. Each command imports what it needs, so that `--help` is quick."""

import atexit
import gc
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from fclkit import __version__
from fclkit._utils.progress import note
from fclkit.errors import FclkitError, unknown
from fclkit.reporting import notebooks
from fclkit.sites import commands

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _folder(path: Path) -> Path:
    from fclkit._utils.checks import check
    from fclkit.reporting.parameters import Folder

    return Path(check("DIR", path, Folder))


Out = Annotated[Path, typer.Option(metavar="DIR", callback=_folder, help="Where the reports go.")]
Jobs = Annotated[int, typer.Option(min=1, metavar="N", help="Runs at a time.")]
Part = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="name=a,b",
        help="A part of the grid, by experiment, dataset, methods, seed, alpha, tasks or part.",
    ),
]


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
    out: Out = Path("reports/local"),
    jobs: Jobs = 1,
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
    from fclkit.reporting import sweep

    planned = sweep.from_shell(arguments or [])

    from fclkit.reporting import runner  # only now, so that a refusal does not wait for Jupyter

    with _stoppable():
        failed = runner.run_all(planned, out, jobs, scheduler, force)
    index(out)
    if failed:
        if len(planned) > 1:
            note(f"{failed} of {len(planned)} runs failed.")
        raise typer.Exit(1)


@contextmanager
def _stoppable() -> Iterator[None]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # SLURM's way to say Ctrl-C
    try:
        yield
    except KeyboardInterrupt:
        note("\nStopped. Finished runs are kept, and the same command picks up what is left.")
        raise typer.Exit(130) from None


@app.command()
def paper(
    part: Part = None,
    out: Out = Path("reports/paper"),
    jobs: Jobs = 1,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what is left.")] = False,
    stale: Annotated[
        bool, typer.Option("--stale", help="Also rerun results of an older version.")
    ] = False,
    download: Annotated[bool, typer.Option("--download", help="Fetch missing datasets.")] = False,
) -> None:
    """Run the papers' experiments that have no result yet.

    \b
      fclkit paper --dry-run
      fclkit paper experiment=fedae dataset=mnist seed=42 methods=afcl,baselines
    """
    from fclkit.workbook.paper import grid, running

    cells = grid.select(part or [])
    with _stoppable():
        failed = running.run(cells, out, dry_run=dry_run, stale=stale, download=download, size=jobs)
    if not dry_run:
        index(out)
    if failed:
        raise typer.Exit(1)


@app.command()
def reproduce(
    part: Part = None,
    against: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Results to check; by default ours.")
    ] = None,
    out: Out = Path("reports/local"),
    jobs: Jobs = 1,
) -> None:
    """Recompute committed results with an empty cache, and compare.

    By default: four methods on one split of MNIST, which takes minutes.

    \b
      fclkit reproduce
      fclkit reproduce experiment=afcl dataset=cifar100 seed=0 methods=afcl-recursive
    """
    from fclkit.workbook.paper import reproduce

    with _stoppable():
        agrees = reproduce.reproduce(part or [], against or notebooks.COMMITTED, out, jobs)
    if out.is_dir():
        index(out)
    if not agrees:
        raise typer.Exit(1)


@app.command()
def index(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Rebuild the index of the runs under DIR."""
    from fclkit.workbook.paper import stored

    print(stored.index(folder))


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="DIR", callback=_folder)] = Path()) -> None:
    """Copy the notebooks into DIR, to read and change."""
    notebooks.copy_workbook(folder)
    note(f"The notebooks are in {folder.absolute()}. Begin with 00_start.ipynb.")


@app.command()
def cache(
    words: Annotated[list[str] | None, typer.Argument(metavar="clear [results|features]")] = None,
) -> None:
    """Show what the cache holds, or clear it."""
    from fclkit._utils import cache

    if words and words[0] != "clear":
        raise unknown("action", words[0], ["clear"])
    print(cache.clear(words[1:]) if words else cache.report())


for command in commands.COMMANDS:
    app.command()(command)


def _start_quickly() -> None:
    """Skip seconds of work that our imports would cause, and that no command needs."""
    gc.set_threshold(50_000)  # imports make a million objects, and hardly any garbage
    atexit.register(gc.freeze)
    # If JupyterLab brought it, jsonschema builds this grammar of addresses, which no notebook has.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]


def main() -> None:
    _start_quickly()
    try:
        app(prog_name="fclkit")
    except (FclkitError, OSError) as error:
        note(f"Error: {error}")
        sys.exit(1)
