"""The commands of a federation on files. Their imports wait, so that --help is quick."""

import glob
import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fclkit.errors import FclkitError

if TYPE_CHECKING:
    from fclkit.sites.selection import Request


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, show_default=False)


def _text(metavar: str, help: str) -> Any:
    return Annotated[str | None, _option(metavar, help)]


def _switch(flag: str, help: str) -> Any:
    return Annotated[bool | None, typer.Option(flag, help=help, show_default=False)]


Text = str | None
Data = Annotated[
    str, typer.Argument(metavar="DATA", help="A table, a .npz file or a folder of images.")
]
SameOrder = Annotated[
    bool, typer.Option("--same-order", help="Columns without names are in the model's order.")
]
# With ROLES, these are the fields of data.options.Options.
READING = {
    "header": _switch("--header/--no-header", "Whether a table's first row names the columns."),
    "label": _text("COLUMN", "The label column, if it is not 'label'."),
    "text": _text("COLUMN", "The column of sentences."),
    "image": _text("COLUMN", "The column of images, as paths or as bytes."),
    "categories": _text("A,B", "Text columns, to be one-hot encoded."),
    "missing": _text("RULE", "For empty cells: refuse, or indicate."),
    "ignore": _text("A,B", "Columns that are no features."),
    "keep": _text("A,B", "Features that look like row numbers."),
    "encoding": _text("NAME", "A text file's encoding, such as cp1251."),
    "backbone": _text("NAME", "For images or sentences: a model's name; or pixels."),
    "preprocessing": _text("NAME", "antialiased, stretch, checkpoint, or JSON."),
    "size": _text("PIXELS", "The side to which images are resized."),
    "precision": _text("TYPE", "Of the backbone: float32 or bfloat16."),
    "bits": _text("NUMBER", "How many bits of 16-bit images the camera used."),
    "device": _text("NAME", "auto, cpu, cuda, cuda:N or mps."),
}
ROLES = {"part": _text("COLUMN", "The column that says train, test or val.")} | {
    role: _text("COLUMN", f"The column of {role}s, which is no feature.")
    for role in ("domain", "client", "task", "group")
}
SENDING = {
    "site": _text("NAME", "This site's name."),
    "batch": _text("NAME", "A name for these rows, taken once."),
    "method": _text("NAME", "afcl, afcl-compact, afcl-plus, afcl-plus-light or afcl-private."),
    "grid": _text("NUMBER", "A bound on the features, for exact sums."),
    "epsilon": _text("NUMBER", "For afcl-private: the privacy budget ε of each row."),
    "delta": _text("NUMBER", "For afcl-private: δ, by default 1e-5."),
    "labels": _text("A,B", "For afcl-private: every class that a row could have."),
    "min_rows": _text("N", "Each class needs N rows. 1 also turns the leverage test off."),
    "withhold": _switch("--withhold", "Leave out the rows that the sums would give away."),
    "only_new": _switch("--only-new", "Leave out the rows of earlier uploads."),
    "all_new": _switch("--all-new", "Rows that equal earlier ones are other samples."),
}


def _with_flags(flags: dict[str, Any]) -> Callable[[Any], Any]:
    """Show Typer these flags in place of a command's `**flags`. One that is not given is None."""

    def extended(command: Any) -> Any:
        *own, _ = inspect.signature(command).parameters.values()
        kind = inspect.Parameter.KEYWORD_ONLY
        further = [inspect.Parameter(n, kind, default=None, annotation=a) for n, a in flags.items()]
        command.__signature__ = inspect.Signature([*own, *further])
        command.__annotations__ |= flags
        return command

    return extended


@_with_flags(SENDING | READING | ROLES)
def offer(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="OFFER", help="The .json file to write.")],
    **flags: Any,
) -> None:
    """Offer to take part in a masked round, whose server can read only the total of all sites."""
    request = _request(data, out, flags, is_masked=True)
    if out.suffix != ".json":
        raise FclkitError(f"An offer's name must end in .json, and {out} does not. Add that.")

    from fclkit.sites.client import write_offer

    write_offer(request)


@_with_flags(SENDING | READING | ROLES)
def client(
    data: Data,
    out: Annotated[Path, typer.Option(metavar="UPLOAD", help="The file to write.")],
    round: Annotated[Path | None, _option("FOLDER", "Mask the sums for these offers.")] = None,
    without: Annotated[Text, _option("A,B", "The sites that dropped out of the round.")] = None,
    **flags: Any,
) -> None:
    """Sum the training rows of DATA into one site's upload."""
    if without and not round:
        raise FclkitError("--without names sites of a masked round, so give --round too.")
    request = _request(data, out, flags, is_masked=round is not None)

    from fclkit._utils.checks import check
    from fclkit.data.options import Names
    from fclkit.sites.client import write_upload
    from fclkit.sites.offers import Agreement

    gone = [name.strip() for name in check("--without", without, Names)]
    write_upload(request, Agreement.read(round.expanduser(), gone) if round else None)


def server(
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model to create or add to.")],
    uploads: Annotated[
        list[str] | None,
        typer.Argument(metavar="UPLOAD...", help="Files, patterns, or folders of uploads."),
    ] = None,
    gamma: Annotated[Text, _option("NUMBER", "The ridge penalty, or auto; at first 1.")] = None,
    standardise: Annotated[
        bool | None,
        typer.Option(help="Free the columns of their units; by default, if they have any."),
    ] = None,
    balanced: Annotated[
        bool | None, typer.Option(help="Let every class count the same, whatever its size.")
    ] = None,
    remove: Annotated[
        bool, typer.Option("--remove", help="Take all these uploads out of the model.")
    ] = False,
    same_order: SameOrder = False,
) -> None:
    """Add uploads to a model, or remove them: all of them or, if one is refused, none."""
    from fclkit._utils.checks import Gamma, check

    penalty = check("--gamma", gamma, Gamma | None)
    given = {"gamma": penalty, "standardise": standardise, "balanced": balanced}
    settings = {name: value for name, value in given.items() if value is not None}
    paths, out = [path for given in uploads or [] for path in _expand(given)], out.expanduser()
    if not paths and (remove or not settings or not out.exists()):
        raise FclkitError("Name at least one upload. `fclkit client` makes them.")

    from fclkit.sites.server import update_model

    update_model(out, paths, remove, same_order, **settings)


@_with_flags(READING)
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="From the server or AFCL.save.")],
    data: Data,
    same_order: SameOrder = False,
    **flags: Any,
) -> None:
    """Write a prediction for each row of DATA, as CSV on standard output.

    DATA is read as the sites read theirs, unless an option says otherwise.
    """
    from fclkit.sites.prediction import print_predictions

    print_predictions(model.expanduser(), data, same_order, **_reading(flags))


COMMANDS = (offer, client, server, predict)


def _request(data: str, out: Path, flags: dict[str, Any], is_masked: bool) -> "Request":
    site, batch = _name("--site", flags["site"]), _name("--batch", flags["batch"])
    if not site and (batch or is_masked):
        cause = "--batch names one site's rows" if batch else "A round knows each site by its name"
        raise FclkitError(f"{cause}, so give --site too.")
    if flags["only_new"] and flags["all_new"]:
        raise FclkitError("--only-new and --all-new contradict each other. Give one.")

    from fclkit._utils.checks import Count, check
    from fclkit.closed_form.recipe import named
    from fclkit.data.options import Options
    from fclkit.sites import noise
    from fclkit.sites.selection import Request

    recipe = named(flags["method"] or "afcl", None, flags["grid"])
    privacy, labels = noise.asked_for(recipe, flags["epsilon"], flags["delta"], flags["labels"])
    if flags["withhold"] and is_masked and not privacy:
        raise FclkitError(
            "No site can tell which rows a round's total gives away, so --withhold has nothing to "
            "go by. Leave it out, and take any row that must stay behind out of the data."
        )
    return Request(
        data=data,
        out=out.expanduser(),
        options=Options.checked(**_reading(flags)),
        recipe=recipe,
        site=site,
        batch=batch,
        min_rows=check("--min-rows", flags["min_rows"], Count | None),
        **{name: bool(flags[name]) for name in ("withhold", "only_new", "all_new")},
        is_masked=is_masked,
        privacy=privacy,
        labels=labels,
    )


def _reading(flags: dict[str, Any]) -> dict[str, Any]:
    """The options of reading that were given."""
    given: dict[str, Any] = {name: flags.get(name) for name in READING | ROLES}
    with suppress(ValueError):  # then it is a name
        given["preprocessing"] = json.loads(given["preprocessing"] or "")
    return {name: value for name, value in given.items() if value is not None}


def _name(option: str, value: str | None) -> str | None:
    if value is None:
        return None
    if not 0 < len(value.strip()) <= 200:
        raise FclkitError(f"{option} must be a name of 1 to 200 characters.")
    return value.strip()


def _expand(given: str) -> list[Path]:
    """The files that an argument stands for. Not every shell expands a pattern."""
    path = Path(given).expanduser()
    if not given or path.is_file():
        pattern = glob.escape(str(path) if given else "")
    elif path.is_dir():
        pattern = str(Path(glob.escape(str(path)), "*.safetensors"))
    else:
        pattern = str(path)
    found = sorted(glob.glob(pattern))  # noqa: PTH207 (Path.glob would match hidden files too)
    if not found:
        raise FclkitError(f"Found no upload at {given!r}. Check the path. No model was changed.")
    return [Path(name) for name in found]
